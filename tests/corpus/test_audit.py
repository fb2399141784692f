"""Tests of the `audit` step and its datasheet."""

from kit import kept_texts, prose, write_jsonl

from endonym import Audit, Dedup


def test_the_audit_counts_correctly_and_its_datasheet_escapes_markup(do, tmp_path):
    attack = "<script>x</script> | [a](http://example.org) a@example.org"
    rows = [
        {"text": prose(n), "source": "news", "date": f"202{n % 2}-01-02", "license": "CC-BY-SA-4.0"}
        for n in range(5)
    ]
    unique = do(Dedup, [*rows, *[{"text": attack, "source": attack}] * 2])
    other = write_jsonl(tmp_path / "other.jsonl", [prose(0) + " more", prose(9), prose(9)])
    audit = do(Audit, (unique, other), against=[prose(1, 13)])
    results = audit.manifest.results
    assert results["by_date"] == {"2020": 3, "2021": 2, "(none)": 4}
    assert results["by_license"] == {"CC-BY-SA-4.0": 5, "(none)": 4}
    assert results["bytes"] == sum(
        len(text.encode()) for text in [*kept_texts(unique), prose(0) + " more", prose(9) * 2]
    )
    name = unique.path.name
    copies = {
        (entry["corpus"], entry["copy_in"]): entry["documents"] for entry in results["copies"]
    }
    assert copies == {
        (name, name): 0,
        (name, "other.jsonl"): 1,
        ("other.jsonl", name): 1,
        ("other.jsonl",) * 2: 1,
    }
    assert (results["benchmarks"][0]["documents"], results["personal_data"]["emails"]) == (1, 2)

    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render((audit / "datasheet.md").read_text())
    assert "1 dropped as exact duplicate" in page and "Share-alike" in page
    assert "&lt;script&gt;x&lt;/script&gt; | [a]" in page
    assert "<script" not in page and "<a " not in page
