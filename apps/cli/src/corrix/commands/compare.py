"""`corrix compare`: how far one run is from another."""

from pathlib import Path

from corrix.runs.job import Job, result_in
from pde_core import located
from pde_core.verdict.differences import compare


def compare_folders(first: Path, second: Path, device: str | None) -> str:
    jobs = [result_in(first, device), result_in(second, device)]
    results = [(job.problem, job.run.solution()) for job in jobs]
    if jobs[0].problem.coordinates != jobs[1].problem.coordinates:
        results = [job.pinned(_values(job, other)) for job, other in (jobs, jobs[::-1])]
    differences = compare([each[0] for each in results], [each[1] for each in results])
    width = max(map(len, ["field", *differences]))
    rows = [f"{name:{width}}  {d.relative:.3e}  {d.largest:.3e}" for name, d in differences.items()]
    return "\n".join([f"{'field':{width}}  relative   largest", *rows])


def _values(job: Job, other: Job) -> dict[str, float]:
    """The numbers that `other` gives to the parameters of `job`."""
    with located(str(other.folder)):
        return {name: other.problem.number(name) for name in job.problem.domain.parameters}
