"""Generates the tables of docs/configuration.md from the schema. A test checks the page."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from yoloface.config import Config
from yoloface.config.parsing import StrictModel

PAGE_PATH = Path(__file__).parent.parent / "docs" / "configuration.md"
FIRST_HEADING = "## Top level"


def iter_table_lines(
    schema: type[StrictModel] = Config, heading: str = FIRST_HEADING
) -> Iterator[str]:
    """Yield the Markdown lines of the table of `schema`, then those of its sections."""
    yield from (heading, "", "| key | default | meaning |", "|---|---|---|")
    sections = {}
    for name, field in schema.model_fields.items():
        if isinstance(field.default, StrictModel):
            sections[name] = type(field.default)
            continue
        default = yaml.safe_dump([field.default], default_flow_style=True).strip()[1:-1]
        yield f"| `{name}` | `{default}` | {' '.join((field.description or '').split())} |"
    yield ""
    for name, section in sections.items():
        yield from iter_table_lines(section, f"## {name}")


def render_page() -> str:
    """Return the page's introduction followed by the generated tables."""
    return PAGE_PATH.read_text().partition(FIRST_HEADING)[0] + "\n".join(iter_table_lines())


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
