from support.sites import charts


def test_every_measured_point_is_drawn_or_counted(forkwatch, uses_demo, site):
    values = ",".join(map(str, range(9)))
    forkwatch("run", *uses_demo, "--vary=demo=1.0,1.1", f"--param=a={values}", "--trials=1", "--compare=none")
    forkwatch("run", *uses_demo, "--vary=demo=1.5", "--with=trim==1.0", "--trials=1", status=0)
    forkwatch("run", *uses_demo, "--vary=demo=1.7", "--trials=1", status=1)
    for chart in charts(site("script.py")):
        assert len(chart["loose"]) + sum(len(line["points"]) for line in chart["lines"]) == 19
        assert "Not drawn: 1 measured configuration" in chart["note"]
    assert "10th to 90th percentile" in charts(site("script.py"))[0]["loose"][0]["text"]
