"""The row for the cost of a profile."""

from benchmarks.rows import Row, ours

PROFILE_ROW = Row(
    name="profile-gpt2",
    title="GPT-2 inside rc.profile()",
    unit="% more time",
    to_unit=lambda share: share * 100,
    ours=ours("ours_profile:gpt2"),
    limit=5,
)
