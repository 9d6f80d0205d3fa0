"""Run `doctor`, and hold every finding to the rules for all checks."""


def findings(sf, code=0, **options):
    """The findings by the name of their check."""
    report = sf.json("doctor", code=code, **options)
    assert report["ok"] == all(each["state"] != "failed" for each in report["checks"])
    for each in report["checks"]:
        assert bool(each["remedy"]) == (each["state"] != "ok"), each
    return {each["check"]: each for each in report["checks"]}
