"""The code interpreter's tables, images and charts, on the host."""

import base64

import pytest

import interpreter


@pytest.fixture(scope="module", autouse=True)
def running_lab():
    """These need none."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with interpreter.serve(tmp_path_factory.mktemp("interpreter")) as served:
        imports = "import io, matplotlib.pyplot as plt, numpy as np, pandas as pd, PIL.Image"
        assert not served.run(imports).error
        yield served


def results(server, code):
    ran = server.run(code)
    assert (ran.error, ran.stderr) == (None, "")
    return ran.of("result")


def is_png(result):
    return base64.b64decode(result["png"], validate=True).startswith(b"\x89PNG")


def chart(server, code):
    (result,) = results(server, f"{code}\nplt.show()")
    assert is_png(result)
    return result.get("chart")


def test_each_form_goes_in_its_field(server):
    forms = {"text/html": "<b>", "application/json": {"a": 1}, "text/x-other": "?"}
    assert results(server, f"display({forms}, raw=True)") == [
        {
            "type": "result",
            "is_main_result": False,
            "html": "<b>",
            "json": {"a": 1},
            "extra": {"text/x-other": "?"},
        }
    ]


def test_a_data_frame_comes_with_its_columns(server):
    columns = "{'n': [0.1, np.nan], 2: [np.inf, 1], 't': pd.to_datetime(['2024-05-06', None])}"
    (result,) = results(server, f"pd.DataFrame({columns})")
    assert result["data"] == {"n": [0.1, None], "2": [None, 1], "t": ["2024-05-06T00:00:00", None]}
    assert "<table" in result["html"]


def test_what_is_too_large_comes_without_its_data(server):
    assert "data" not in results(server, "pd.DataFrame(np.zeros((200_001, 1)))")[0]
    assert chart(server, "plt.plot(np.zeros(100_001))") is None


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("image", 1),
        ("image.save('a.png')", 1),
        ("image.convert('CMYK').save('a.jpg')", 1),
        ("for _ in range(20): image.save('a.png')", 16),
        ("image.save(io.BytesIO(), 'png')", 0),
        ("plt.plot([1]); plt.savefig('a.png')", 1),
    ],
)
def test_images_are_shown_once(server, code, count):
    shown = results(server, f"image = PIL.Image.new('RGB', (2, 2))\n{code}")
    assert [is_png(result) for result in shown] == [True] * count


def test_a_chart_has_its_labels_units_and_ticks(server):
    found = chart(
        server,
        "plt.plot([1, 10], [3, 4], label='a'); plt.axhline(3.5); plt.xscale('log')\n"
        "plt.title('T'); plt.xlabel('Mass [kg]'); plt.yticks([3, 4], ['low', 'high'])",
    )
    assert found["elements"] == [{"label": "a", "points": [[1, 3], [10, 4]]}]
    expected = {"type": "line", "title": "T", "x_label": "Mass [kg]", "x_unit": "kg"}
    expected |= {"y_label": None, "y_unit": None, "x_scale": "log", "y_scale": "linear"}
    expected |= {"y_ticks": [3, 4], "y_tick_labels": ["low", "high"]}
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("code", "kind", "scale", "points"),
    [
        ("plt.plot([1, np.nan])", "line", "linear", [[0, 1], [1, None]]),
        ("plt.plot(['a', 'b'], [1, 2], 'o')", "scatter", "categorical", [["a", 1], ["b", 2]]),
        ("plt.colorbar(plt.scatter([1], [2], c=[3]))", "scatter", "linear", [[1, 2]]),
        (
            "plt.plot([np.datetime64('2024-05-06')], [1])",
            *("line", "datetime", [["2024-05-06T00:00:00+00:00", 1]]),
        ),
        (
            "pd.Series([1, 2], pd.date_range('2024-05-06', periods=2)).plot()",
            *("line", "datetime", [["2024-05-06T00:00:00", 1], ["2024-05-07T00:00:00", 2]]),
        ),
    ],
)
def test_points(server, code, kind, scale, points):
    found = chart(server, code)
    assert (found["type"], found["x_scale"]) == (kind, scale)
    assert [series["points"] for series in found["elements"]] == [points]


@pytest.mark.parametrize(
    ("code", "bars"),
    [
        ("plt.barh(['a', 'b'], [1, -2], label='g')", [("g", "a", 1), ("g", "b", -2)]),
        ("plt.hist([0, 0, 4], bins=2, label='g')", [("g", "1", 2), ("g", "3", 1)]),
        ("pd.DataFrame({'g': [1], 'h': [2]}, ['a']).plot.bar()", [("g", "a", 1), ("h", "a", 2)]),
    ],
)
def test_bars(server, code, bars):
    found = chart(server, code)
    assert found["type"] == "bar"
    assert [(bar["group"], bar["label"], bar["value"]) for bar in found["elements"]] == bars


@pytest.mark.parametrize(
    "options", ["", "vert=False, patch_artist=True", "notch=True, showcaps=False, showmeans=True"]
)
def test_boxes(server, options):
    found = chart(server, f"plt.boxplot([[1, 2, 3, 4, 50], [7]], labels=['a', 'b'], {options})")
    assert found["type"] == "box_and_whisker"
    fields = "label", "min", "first_quartile", "median", "third_quartile", "max", "outliers"
    boxes = [[box[field] for field in fields] for box in found["elements"]]
    assert boxes == [["a", 1, 2, 3, 4, 4, [50]], ["b", 7, 7, 7, 7, 7, []]]


def test_subplots_are_a_chart_of_charts(server):
    found = chart(
        server,
        "figure, (a, b) = plt.subplots(2); figure.suptitle('Both')\n"
        "a.pie([1, 3], labels=['x', 'y'], shadow=True); b.imshow([[1]])",
    )
    assert (found["type"], found["title"]) == ("superchart", "Both")
    pie, other = found["elements"]
    assert [(piece["label"], piece["angle"]) for piece in pie["elements"]] == [
        ("x", 90),
        ("y", 270),
    ]
    assert other == {"type": "unknown", "title": None, "elements": []}
