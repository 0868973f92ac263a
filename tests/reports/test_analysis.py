import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from popout.metrics import Accumulator
from popout.reports import analysis, published
from popout.reports.benchmarks import BENCHMARK_SIZES
from popout.reports.galleries import FALSE_NEGATIVE_COLOR, FALSE_POSITIVE_COLOR, TRUE_POSITIVE_COLOR, create_error_map
from popout.reports.results import MethodResult, ReportData, ReportDataset


def make_report(false_positive_counts, areas=(10, 11, 30, 31, 50, 0) * 3, name="set", count=None):
    """`false_positive_counts` gives, by method, the false positive pixels in each 100-pixel image."""
    results = {}
    for method, false_positive_count in false_positive_counts.items():
        accumulator = Accumulator()
        for area in areas:
            pixels = np.arange(100).reshape(10, 10)
            accumulator.update(pixels < area + false_positive_count, pixels < area)
        results[method] = MethodResult(accumulator.compute(), {})
    masks = dict.fromkeys(map(str, range(count or len(areas))), Path())
    return ReportData(list(results), [ReportDataset(name, Path(), masks, {})], {name: results})


def parse_rows(table):
    return list(csv.DictReader(io.StringIO(table.to_csv())))


def test_paired_test_names_the_winner_in_either_direction():
    tests = parse_rows(
        analysis.build_paired_test_table(make_report({"ours": 5, "worse": 9, "better": 1, "equal": 5}), ["mae", "iou"])
    )
    verdicts = ["ours is better"] * 2 + ["better is better"] * 2 + ["no clear difference"] * 2
    assert [row["Verdict"] for row in tests] == verdicts
    assert float(tests[0]["Difference"]) == pytest.approx(-0.04)
    assert float(tests[0]["p"]) == pytest.approx(3 / 2001, rel=1e-4)


def test_one_method_has_no_paired_test_and_one_image_has_no_interval():
    report = make_report({"ours": 5}, areas=[20])
    assert analysis.build_paired_test_table(report, ["mae"]) is None
    assert parse_rows(analysis.build_interval_table(report, ["mae"])) == [
        {"section": "set (n = 1)", "Method": "ours", "MAE": "0.05"}
    ]


def test_holm_matches_a_worked_example():
    assert analysis.adjust_holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_is_between_no_adjustment_and_bonferroni(p_values):
    assert all(
        p <= q <= min(1, p * len(p_values)) for p, q in zip(p_values, analysis.adjust_holm(p_values), strict=True)
    )


def test_size_bins_partition_the_images_that_have_an_object():
    (row,) = parse_rows(analysis.build_size_table(make_report({"ours": 10}), ["iou"]))
    assert row["section"] == "set: 3 small, 6 medium, 6 large, 3 with no object, excluded"
    assert float(row["small (0 to 10 %) IoU"]) == pytest.approx(0.5)
    (row,) = parse_rows(analysis.build_size_table(make_report({"ours": 10}, areas=[5]), ["iou"]))
    assert row["large (30 to 100 %) IoU"] == "no images"


def test_error_map_uses_the_normalized_map():
    colors = create_error_map(np.uint8([[10, 90, 10, 90]]), np.uint8([[0, 0, 255, 255]]))
    assert list(map(tuple, colors[0].tolist())) == [
        (255, 255, 255),
        FALSE_POSITIVE_COLOR,
        FALSE_NEGATIVE_COLOR,
        TRUE_POSITIVE_COLOR,
    ]


def test_only_a_complete_benchmark_is_compared_with_published_results():
    measured_row = parse_rows(
        published.build_published_comparison(
            make_report({"ours": 5}, name="pascal_s", count=BENCHMARK_SIZES["PASCAL-S"])
        )
    )[0]
    assert (measured_row["section"], measured_row["PASCAL-S MAE"]) == ("Measured here", "0.05")
    assert measured_row["HKU-IS MAE"] == measured_row["DUT-OMRON adaptive E"] == "not measured"
    partial_table = published.build_published_comparison(make_report({"ours": 5}, name="PASCAL-S"))
    assert parse_rows(partial_table)[0]["PASCAL-S MAE"] == "not measured"
    assert "18 images, not the benchmark's 850" in partial_table.caption


def test_published_rows_name_their_paper_and_flag_errata():
    quoted = parse_rows(published.build_published_comparison(make_report({"ours": 5})))[1:] + parse_rows(
        published.build_published_ablations()
    )
    assert len(quoted) == 18 + 16 + 6 + 8
    assert all(row["section"].startswith(("Quoted from the GSCINet", "Quoted from the MFDANet")) for row in quoted)

    def get_flagged_methods(note):
        return {row["Method"] for row in quoted if note in row.values()}

    disputed = {"TSPOANet", "DGRL", "BDMPM", "SUCA", "CAGNet", "ITSD", "DSRNet", "Backbone+FPN", "Res + FPN"}
    assert get_flagged_methods(published.DISAGREEMENT_NOTE) == disputed
    assert get_flagged_methods(published.COPY_ERROR_NOTE) == {"SUCA"}
    assert get_flagged_methods(published.MISPRINT_NOTE) == {"Res + RCIE + FPN"}
    assert get_flagged_methods(published.INCONSISTENCY_NOTE) == {"MFDANet", "Res + RCIE + DDA"}


def test_errata_notes_match_the_published_values():
    scores = {
        result.method: result.scores for result in published.read_published_results() if result.paper == "MFDANet"
    }
    key = ("PASCAL-S", "adaptive_e")
    assert [scores[name][key] for name in ("Res + RCIE + FPN", "MFDANet", "Res + RCIE + DDA")] == [0.086, 0.896, 0.895]
    copied = [erratum[2:] for erratum, note in published.ERRATA.items() if note == published.COPY_ERROR_NOTE]
    assert len(copied) == 12
    assert all(scores["SUCA"][key] == scores["GateNet"][key] for key in copied)


def test_hku_is_scores_are_compared_with_both_papers():
    table = published.build_published_comparison(make_report({"ours": 5}, name="hku_is", count=4447))
    values = {row["Method"]: (row["HKU-IS MAE"], row["HKU-IS weighted F"]) for row in parse_rows(table)}
    assert (values["ours"][0], values["GSCINet"], values["MFDANet"]) == ("0.05", ("0.029", "0.9"), ("0.027", "0.909"))
