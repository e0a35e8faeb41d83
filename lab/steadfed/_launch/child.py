"""The program of a launched process: `python -m steadfed._launch.child ROLE JOB_FILE`."""

import logging
import os
import sys
import threading
from pathlib import Path

from steadfed._launch.roles import ServerJob, WorkerJob
from steadfed_core.errors import InputError, RunError
from steadfed_core.settings.variant import LOAD_PLUGINS
from steadfed_runtime import events
from steadfed_runtime.memory import explaining_memory
from steadfed_runtime.plugins import search_in
from steadfed_runtime.tuning import tune_process


def _exit_with_parent() -> None:
    """The launcher holds our standard input open, so this returns however the launcher dies."""
    os.read(0, 1)
    os._exit(1)


def main(role: str, job_file: str) -> int:
    tune_process()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    events.log_to_stdout(as_json=True)
    text = Path(job_file).read_bytes()
    job = ServerJob.model_validate_json(text) if role == "server" else WorkerJob.model_validate_json(text)
    search_in(*job.import_paths)
    try:
        with explaining_memory():
            job.model_validate_json(text, context=LOAD_PLUGINS).run()  # now that their modules can be found
    except (InputError, RunError) as error:
        events.emit("error", str(error), level=logging.ERROR, type=type(error).__name__)
        return 1
    return 0


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    os._exit(status)  # unloading torch takes half a second, and everything is written by now
