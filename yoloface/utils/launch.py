"""Device lists such as `0,1`, and starting one training process per device with torchrun."""

import os
import uuid

from yoloface.errors import YolofaceError
from yoloface.utils.devices import resolve_device

# Passes the launcher's time.monotonic() to its processes, so that a time limit includes the launch.
START_TIME_VARIABLE = "YOLOFACE_START_TIME"


class TorchrunRequiredError(YolofaceError):
    """Several devices were requested in a process that torchrun did not start."""

    def __init__(self, device: str, process_count: int) -> None:
        super().__init__(
            f"device '{device}' needs {process_count} processes: run this script with "
            f"`torchrun --nproc-per-node {process_count}`, or use the `yoloface train` command"
        )
        self.process_count = process_count


def split_device_list(device: str) -> list[str]:
    """Return the names in a comma-separated device list, or `[device]` for a single device."""
    return [name.strip() for name in device.split(",") if name.strip()] or [device]


def validate_world_size(device: str) -> None:
    """Raise an error unless this machine runs one process per entry of a device list."""
    names = split_device_list(device)
    if len(names) == 1:
        return
    devices = [resolve_device(name) for name in names]
    gpus = {name for name in devices if name.startswith("cuda:")}
    if len(gpus) != len(devices) and set(devices) != {"cpu"}:
        raise YolofaceError(f"device must list distinct GPU indices or only cpu, got '{device}'")
    if "LOCAL_WORLD_SIZE" not in os.environ:
        raise TorchrunRequiredError(device, len(names))
    if (process_count := int(os.environ["LOCAL_WORLD_SIZE"])) != len(names):
        raise YolofaceError(
            f"device '{device}' lists {len(names)} devices, but torchrun started {process_count} "
            "processes on this machine"
        )


def launch_torchrun(process_count: int, arguments: list[str], start_time: float) -> int:
    """Run `yoloface` with `arguments` in `process_count` local processes.

    Returns the exit status. This installs signal handlers and sets environment variables, so only
    the command line calls it.
    """
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ[START_TIME_VARIABLE] = repr(start_time)
    thread_count = max((os.process_cpu_count() or 1) // process_count, 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(thread_count))
    options = [
        f"--nproc-per-node={process_count}",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        f"--rdzv-id={uuid.uuid4()}",
        "--local-addr=127.0.0.1",
    ]
    try:
        torchrun.run(torchrun.parse_args([*options, "--module", "yoloface", *arguments]))
    except SignalException:  # torchrun has forwarded the signal and waited for the processes.
        raise KeyboardInterrupt from None
    except ChildFailedError as error:
        status = error.get_first_failure()[1].exitcode
        if status < 0:
            raise YolofaceError(f"A training process was killed by signal {-status}") from None
        return int(status)  # The process has printed its own error.
    return 0
