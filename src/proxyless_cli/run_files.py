"""The names in a run folder."""

from pathlib import Path

ARCHITECTURE = "architecture.json"
CHECKPOINT = "checkpoint.pt"
CONFIG = "config.yaml"
INHERITED = "inherited.safetensors"
JOB = "job.json"
LITERT = "model.tflite"
LOG = "run.log"
METRICS = "metrics.jsonl"
MODEL_CARD = "model.json"
ONNX = "model.onnx"
PREDICTIONS = "predictions.csv"
PROFILE = "profile.json"
REPORT = "report.html"
RESULT = "result.json"
TEACHER = "teacher.safetensors"
TORCH = "model.pt2"
WEIGHTS = "model.safetensors"
# Hydra writes this at the top of a sweep, whose jobs are numbered subfolders.
SWEEP = "multirun.yaml"

ALL = (
    *(ARCHITECTURE, CHECKPOINT, CONFIG, INHERITED, LITERT, LOG, METRICS, MODEL_CARD),
    *(ONNX, PREDICTIONS, PROFILE, REPORT, RESULT, TEACHER, TORCH, WEIGHTS),
)
RESULT_VERSION = 1


def sweep_jobs(folder: Path) -> list[Path]:
    """The finished jobs of a sweep, in order; none if this is not a sweep."""
    if not (folder / SWEEP).is_file():
        return []
    jobs = (job for job in folder.iterdir() if job.name.isdecimal() and (job / RESULT).is_file())
    return sorted(jobs, key=lambda job: int(job.name))
