import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yoloface.inference.letterbox import Letterbox


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([0, 64, 333]))
def test_image_corners_map_back_to_the_source_corners(width, height, long_side):
    for letterbox in (
        Letterbox.from_long_side((width, height), long_side, 32),
        Letterbox.from_fixed_size((width, height), (96, 64)),
    ):
        image = letterbox.transform_image(np.full((height, width, 3), (255, 0, 7), np.uint8))
        rows, columns = np.nonzero((image[0] == 255) & (image[2] == 7))
        corners = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
        np.testing.assert_allclose(
            letterbox.restore_points(corners), [[0, 0], [width, height]], atol=1e-3
        )
        assert image.shape[1] % 32 == image.shape[2] % 32 == 0
        assert (image == 114).all(axis=0).sum() == image[0].size - len(rows)
