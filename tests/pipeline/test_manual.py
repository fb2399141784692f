import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_reference_is_that_of_the_steps():
    made = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert made["PAGE"].read_text("utf-8") == made["page"](), "run `make reference`"


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
