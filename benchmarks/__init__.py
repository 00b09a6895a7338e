"""The benchmarks: runtime-core against other libraries, or against another commit.

`harness/` runs them, and `publish/` writes their figures into the manual. Every other
folder is one subject, and holds:

- `rows.py`. A *row* is one figure of the report, with its target.
- `workloads.py`. A *workload* is the input of a row and the check of its result.
- `ours*.py` and `with_*.py`. A *contender* is a function that runs a workload with one
  library. A *peer* is a contender that ours is compared with.

README.md in this folder describes the command line and the method.
"""
