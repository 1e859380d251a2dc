"""The manual's Python runs, and its links lead somewhere. Pages that need nodes or files are run by their own tests."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python-api.md",
        "docs/obstacles.md",
        "docs/adding-a-constraint.md",
        "docs/tasks.md",
        "docs/tracking.md",
        "docs/process-paths.md",
        "docs/moving.md",
    ],
)
def test_a_pages_python_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["trajectory"].duration > 0


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
