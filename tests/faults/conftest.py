def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    total = sum(dict(report.user_properties).get("faults", 0) for report in reports)
    terminalreporter.write_line(f"{total:,} faults swept")
