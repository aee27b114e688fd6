import json
import os
import re
import subprocess
from dataclasses import asdict
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from eigenstream import runtime
from eigenstream.cli import main
from eigenstream.runtime.events import history
from eigenstream.runtime.events.history import History, Timeline
from tests.cli.streams import NAMES, command, csv_text, faulty, readings, time_of, write_csv
from tests.mosquitto import wait_until
from tests.programs import needs


@given(st.integers(1, 5000), st.lists(st.integers(0, 5000), max_size=5))
def test_a_timeline_holds_each_spans_extremes_however_it_is_cut(n, cuts):
    score, limit = np.random.default_rng(n).uniform(1, 2, (2, n))
    score[: n // 3] = np.nan
    timeline = Timeline()
    for rows in np.split(np.arange(n), sorted(cuts)):
        timeline.add(score[rows], limit[rows], lambda row, rows=rows: str(rows[row]))
        timeline = Timeline(**json.loads(json.dumps(asdict(timeline), allow_nan=False)))
    starts = range(0, n, timeline.span)
    assert len(starts) <= history.MAX_SPANS
    assert timeline.times == [str(start) for start in starts]
    for start, found in zip(starts, timeline.extremes, strict=True):
        rows = range(max(start, n // 3), min(n, start + timeline.span))
        worst = max(rows, key=lambda row: score[row] / limit[row], default=None)
        assert found == (None if worst is None else [min(score[rows]), score[worst], limit[worst]])


def test_the_strongest_and_latest_events_are_kept_in_order_and_sensors_bury_no_alarm():
    kept = History()
    for start in range(1000):
        kind = "new_regime" if start == 999 - 500 else "sensor" if start >= 600 else "alarm"
        severity = 1 if kind == "sensor" else 1000 - start
        event = {"kind": kind, "open": False, "start": start, "end": start, "severity": severity}
        kept.add_events([event])
    starts = [event["start"] for event in kept.events]
    assert starts == [*range(133), 499, *range(600, 633), *range(967, 1000)]


def test_a_long_stream_makes_a_small_page_that_shows_one_bad_sample(tmp_path):
    np.save(tmp_path / "a.npy", faulty(1_000_000, 765_432, 765_433))
    report = tmp_path / "r.html"
    assert main(["monitor", str(tmp_path / "a.npy"), "--report", str(report)]) == 0
    page = report.read_text()
    assert len(page) < 500_000
    assert "<td>sample 765,432</td>" in page
    assert 'id="alarm"' in page


class Contents(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data)


@needs("chromium", "chromium")
def test_a_browser_shows_names_as_text_and_has_nothing_to_fetch(tmp_path):
    names = [
        "$a_$",
        "温度",
        "</svg><script>document.body.remove()</script>",
        "<u>&lt;",
        "{{7*7}}",
        "' on='",
    ]
    X = readings(1200)
    X[range(600, 1200, 100), range(6)] += 50
    path = write_csv(tmp_path / "<u>.csv", X, names)
    assert main(["monitor", str(path), "--report", str(tmp_path / "r.html")]) == 0
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    line = [f"--{flag}" for flag in [*flags.split(), f"user-data-dir={tmp_path / 'profile'}"]]
    shown = subprocess.run(
        ["chromium", *line, (tmp_path / "r.html").as_uri()], capture_output=True, timeout=120
    )
    page = Contents(shown.stdout.decode())
    assert all(name in "".join(page.text) for name in names)
    assert "svg" in page.tags
    assert not page.tags & {"script", "u", "link", "iframe"}
    links = [value for name, value in page.attributes if re.search("href|src", name)]
    assert all(link.startswith(("#", "data:")) for link in links)


def page_of(*arguments):
    assert main(["monitor", *map(str, arguments), "--report", "r.html"]) == 0
    page = Path("r.html").read_text()
    table = re.search(r"events?</h3>(.*?)</table>", page, re.DOTALL)[1]
    rows = [re.findall(r"<td>(.*?)</td>", row) for row in table.split("<tr>")[2:]]
    return page, rows


def test_all_events_are_listed_in_order_after_the_open_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, starts = readings(16_000), list(range(500, 15_800, 60))
    X[starts, 2] += np.random.default_rng(0).uniform(20, 200, len(starts))
    X[15_900:, 0] += 50
    page, rows = page_of(write_csv("a.csv", X))
    assert len(starts) > history.MAX_EVENTS
    assert [row[0] for row in rows] == list(map(time_of, [15_900, *starts]))
    assert re.match(r"flow high by (49|50|51): ", rows[0][-1])
    assert not re.search("Loadings|Spectrum|times the limit", page)


def test_evidence_shows_the_inputs_and_what_a_channel_is_compared_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sun, main_, branch, other, noise = np.random.default_rng(0).normal(size=(5, 1500))
    rest = main_ - branch + 0.02 * noise + (np.arange(1500) >= 1200) * 9
    names = ["sun", "main", "branch", "other", "rest"]
    X = np.column_stack([sun, main_, branch, other, rest]).round(4)
    page, _ = page_of(write_csv("a.csv", X, names), "--inputs", "sun")
    titles = [text for text in Contents(page.split("<h2>Evidence")[1]).text if "," in text]
    assert [title.split()[:2] for title in titles if "expected" in title] == [["rest", "high"]]
    assert {title for title in titles if title.split(",")[0] in names} == {
        "sun, an input",
        "main, for comparison",
        "branch, for comparison",
    }


def test_a_fleets_map_has_dates_and_a_common_event_is_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = []
    for unit in range(6):
        X = readings(900, unit)
        X[700 + unit % 3 : 720, 2] += 30 * (unit < 4)
        X[600:610, 0] += 30 * (unit >= 4)
        times = pd.date_range("2024-03-01", periods=900, freq="15min").strftime("%d/%m/%Y %H:%M")
        # Their first samples differ, so only their times tell what happened at once.
        frames.append(
            pd.DataFrame(X, columns=NAMES).assign(time=times, unit=f"p{unit}")[20 * unit :]
        )
    pd.concat(frames).to_csv("a.csv", index=False)
    page, rows = page_of("a.csv", "--by", "unit", "--dates", "dmy")
    assert [(row[0], row[3]) for row in rows] == [
        ("07/03/2024 06:00", "p4"),
        ("07/03/2024 06:00", "p5"),
        ("08/03/2024 07:00", "4 machines"),
    ]
    assert re.findall(r"<p>(p\d): Alarm", rows[2][-1]) == ["p0", "p1", "p2", "p3"]
    assert "08 Mar" in Contents(page).text
    # The events' two dates could as well be in July and August.
    assert "each machine's sample" in Contents(page_of("a.csv", "--by", "unit")[0]).text


def test_a_trend_shows_a_bias_though_it_became_the_new_normal_in_the_same_block(tmp_path):
    X = readings(4000)
    truth = X[:, 2].copy()
    X[2000:, 2] += 8
    np.save(tmp_path / "a.npy", X)
    options = {"timeline": True, "parameters": {"relearn_after": 1000}}
    outcome = runtime.monitor(runtime.MonitorOptions(sources=[tmp_path / "a.npy"], **options))
    assert outcome.model.n_regimes_ == 1
    trend = outcome.history.trends["alarm 2000"]
    rows = slice(trend.first, trend.first + 180)
    assert (trend.first, trend.channels[0], trend.read[0]) == (1940, "3", X[rows, 2].tolist())
    np.testing.assert_allclose(trend.expected[0], truth[rows], atol=1.5)


def test_many_events_keep_few_trends(tmp_path):
    X = readings(30_000)
    X[500::200, 2] += 50
    np.save(tmp_path / "a.npy", X)
    outcome = runtime.monitor(runtime.MonitorOptions(sources=[tmp_path / "a.npy"], timeline=True))
    assert len(outcome.history.trends) <= 2 * history.MAX_TRENDS < outcome.n_events


def test_a_live_page_is_refreshed_and_a_resumed_one_leads_with_its_run(tmp_path):
    page, lines = tmp_path / "r.html", csv_text(faulty(900, 600, 620)).splitlines(keepends=True)
    line = ["monitor", "-", "--report", page, "--model", tmp_path / "m.npz", "--resume"]
    with command(*line, "--checkpoint-every", 0.1) as process:
        process.stdin.writelines(lines[:801])
        wait_until(lambda: page.exists() and 'id="alarm-600"' in page.read_text(), 90)
        assert 'http-equiv="refresh"' in page.read_text()
        process.communicate()
    with command(*line) as process:
        process.communicate("".join(lines[:1] + lines[801:]))
    now, earlier = page.read_text().split("<h2>Earlier runs")
    assert ("<dd>100</dd>" in now, "speed" in now, "refresh" in now) == (True, False, False)
    assert 'id="alarm-600"' in earlier
