"""Rankings, groups and verdicts. The right intervals are SciPy's."""

import csv
import io
import itertools
import json
import math
import random
import warnings

import numpy as np
import pytest
from scipy import stats

from meters import TrainMeter, ValMeter, read_runs
from meters._cli import main
from meters._display import setting_text
from meters.logs import compare
from meters.logs._analysis.groups import default_group, group_results
from meters.logs._analysis.ranking import rankings
from meters.logs._analysis.run_entry import RunEntry
from meters.logs._analysis.student_t import t_quantile


def entry(name, value, config=None, *, key="loss", lower=True, status="finished", val_set=None):
    best = {"name": val_set, "key": key, "value": value, "epoch": 1, "step": None, "file": name}
    return RunEntry(name, status, None if value is None else best, config or {}, {}, lower)


def judged(*groups, lower=True):
    entries = [
        entry(f"{number}/{seed}", value, {"g": number}, lower=lower)
        for number, values in enumerate(groups)
        for seed, value in enumerate(values)
    ]
    return group_results(entries, "g")


@pytest.fixture
def write(tmp_path):
    """Writes a finished run with a val pass for each value."""
    numbers = itertools.count()

    def write(*values, config=None, best="min_loss", name=None):
        path = tmp_path / f"run{next(numbers)}.jsonl"
        with TrainMeter(max_epoch=len(values), sinks=path, config=config or {"model": "tiny"}) as train:
            val = ValMeter(train=train, best=best, name=name)
            for epoch, value in enumerate(values):
                for _ in train.track(range(2), epoch):
                    train.update_stats(loss=1.0)
                train.log_epoch_stats()
                result = {best[4:]: value}
                val.update_stats(**result if best[4:] in ("loss", "top1_err") else {"extra": result})
                val.log_epoch_stats()
        return path

    return write


def printed(capsys, *arguments):
    assert main(["runs", *map(str, arguments)]) == 0
    return capsys.readouterr().out


# Places.


def test_ties_share_a_place_and_the_next_is_skipped():
    [ranking] = rankings([entry("a", 0.5), entry("b", 0.1 + 0.2), entry("c", 0.3), entry("d", 0.5000001)])
    assert ranking.places == {"b": 1, "c": 1, "a": 3, "d": 4}
    assert {each.name for each in ranking.winners} == {"b", "c"}


@pytest.mark.parametrize("status", ["crashed", "hung", "diverged", "stopped", "running"])
def test_an_unfinished_run_is_listed_but_has_no_place(status):
    [ranking] = rankings([entry("a", 2.0), entry("b", 1.0, status=status), entry("c", 3.0, status="ended")])
    assert [each.name for each in ranking.runs] == ["b", "a", "c"]
    assert ranking.places == {"a": 1, "c": 2}


def test_a_run_with_no_rival_wins_nothing():
    every = rankings([entry("a", 1.0), entry("b", 2.0, key="ppl"), entry("c", -math.inf), entry("d", None)])
    assert [(each.kind.key, each.winners) for each in every] == [("loss", []), ("ppl", [])]


def test_val_sets_and_directions_are_ranked_apart(write, tmp_path):
    for name, best in itertools.product(("cifar", "svhn"), ("max_score", "min_score")):
        for value in (1.0, 2.0):
            write(value, best=best, name=name)
    runs = read_runs(tmp_path)
    assert runs.table()[["val_set", "better", "best", "place"]].to_numpy().tolist() == [
        [name, *row]
        for name in ("cifar", "svhn")
        for row in (["higher", 1, 2], ["higher", 2, 1], ["lower", 1, 1], ["lower", 2, 2])
    ]
    assert rankings(runs._entries)[0].kind.label == "score on cifar, higher is better"


@pytest.mark.parametrize(
    ("column", "curves", "scales"),
    [
        ("acc", [[0.5, 0.91], [50, 85], [0.4, 0.6]], ["fraction", "percent", "fraction"]),
        ("acc", [[0.1, 0.1], [40, 76]], ["percent", "percent"]),  # One run learned nothing.
        ("acc", [[1, 1], [40, 76]], ["percent", "percent"]),
        ("top1_err", [[0.9, 0.8], [1.5, 1.2], [90, 90]], ["percent"] * 3),
        ("top1_err", [[3, 0.2], [50, 24]], ["percent", "percent"]),
        ("top1_err", [[0.5, 0.25], [50, 24]], ["fraction", "percent"]),
        ("wer", [[1.4, 1.02], [1, 0.3], [100, 28]], ["fraction", "fraction", "percent"]),
        ("loss", [[0.5, 0.4], [50, 40]], [None, None]),
        ("psnr", [[0.3, 0.4], [30, 40]], [None, None]),
    ],
)
def test_fractions_are_told_from_percentages(tmp_path, column, curves, scales):
    for number, (first, second) in enumerate(curves):
        (tmp_path / f"{number}.csv").write_text(f"epoch,val_{column}\n1,{first}\n2,{second}\n")
    every = rankings(read_runs(tmp_path, stale=0)._entries)
    found = {run.name: ranking.kind.scale for ranking in every for run in ranking.runs}
    assert [scale for _, scale in sorted(found.items())] == scales


def test_our_own_errors_are_percentages_however_small(write, tmp_path):
    for value in (0.25, 24.0):
        write(value, best="min_top1_err")
    table = read_runs(tmp_path).table()
    assert (list(table["place"]), "scale" in table) == ([1, 2], False)


def test_the_text_names_a_tie_and_the_data_flags_it(write, tmp_path, capsys):
    for value in (1.0, 1.0, 2.0):
        write(value)
    assert [line.endswith("1 (tie)") for line in printed(capsys, tmp_path).splitlines()[1:]] == [
        True,
        True,
        False,
    ]
    rows = json.loads(printed(capsys, tmp_path, "--format", "json"))
    assert [(row["place"], row["tied"]) for row in rows] == [(1, True), (1, True), (3, False)]


# Verdicts.


@pytest.mark.parametrize("freedom", [1, 1.3, 2, 4, 9, 17.6, 200, 1e5])
@pytest.mark.parametrize("probability", [0.975, 0.9875])
def test_the_quantile_is_scipys(probability, freedom):
    assert t_quantile(probability, freedom) == pytest.approx(stats.t.ppf(probability, freedom), rel=1e-8)


def test_verdicts_and_intervals_are_scipys():
    chance, seen = random.Random(0), []
    for _ in range(300):
        unit, lower = 10.0 ** chance.randint(-6, 6), chance.random() < 0.5
        groups = [
            [unit * chance.gauss(mean, spread) for _ in range(chance.choice([1, 2, 2, 3, 5, 30]))]
            for mean, spread in [(chance.uniform(0, 5), 10 ** chance.uniform(-2, 0.5)) for _ in range(4)]
        ]
        best = (min if lower else max)(groups, key=np.mean)
        for values, result in zip(groups, judged(*groups, lower=lower), strict=True):
            assert result.mean == pytest.approx(np.mean(values))
            seen.append(result.verdict)
            if values is best:
                assert (result.verdict, result.is_tied, result.interval) == ("best", False, None)
            elif min(len(values), len(best)) == 1:
                assert (result.verdict, result.interval) == ("inconclusive", None)
            else:
                test = stats.ttest_ind(values, best, equal_var=False)
                assert result.verdict == ("worse" if test.pvalue < 0.05 else "inconclusive")
                assert result.interval == pytest.approx(tuple(test.confidence_interval()), rel=1e-6, abs=0)
                assert result.std == pytest.approx(np.std(values, ddof=1))
    assert min(map(seen.count, ("best", "worse", "inconclusive"))) > 150


@pytest.mark.parametrize(
    "groups", [([1.0, 1.0], [2.0, 2.0]), ([1.0, 1.0], [1.5, 2.5, 2.0]), ([1.0, 1.0], [1.5, 2.5])]
)
def test_a_group_without_variance_is_judged_as_scipy_does(groups):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of the values being identical.
        is_worse = stats.ttest_ind(*groups, equal_var=False).pvalue < 0.05
    assert [each.verdict for each in judged(*groups)] == ["best", "worse" if is_worse else "inconclusive"]


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_extreme_values_are_judged_as_usual_ones(unit):
    a, b = [1.0, 1.1, 1.2], [2.0, 2.2, 2.5]
    result = judged([unit * x for x in a], [unit * x for x in b])[1]
    assert result.verdict == "worse"
    expected = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert [end / unit for end in result.interval] == pytest.approx(list(expected))


def test_what_a_float_cannot_hold_is_not_said():
    _, wide, infinite = judged([-2.0, -1.0], [1.7e308, -1e308], [math.inf])
    assert (wide.std, wide.interval, wide.verdict) == (None, None, "inconclusive")
    assert (infinite.mean, infinite.verdict, infinite.left_out) == (
        None,
        None,
        {"2/0": "its best is infinite"},
    )


@pytest.mark.parametrize("rounded", [float, lambda x: float(np.float32(x))])
def test_rounding_does_not_decide_between_equal_means(rounded):
    groups = [list(map(rounded, each)) for each in ([0.1, 0.7], [0.3, 0.5], [0.4, 0.4001], [50.0, 50.1])]
    assert [(each.verdict, each.is_tied) for each in judged(*groups)] == [
        ("best", True),
        ("best", True),
        ("inconclusive", False),
        ("worse", False),
    ]


def test_a_group_is_worse_only_than_all_of_the_tied_bests():
    tight, loose, other = [0.99, 1.0, 1.01], [0.0, 1.0, 2.0], [1.49, 1.5, 1.51]
    assert judged(tight, other)[1].verdict == "worse"
    assert judged(tight, loose, other)[2].verdict == judged(loose, tight, other)[2].verdict == "inconclusive"


def test_each_kind_has_its_own_rows_and_its_own_best():
    entries = [
        entry(f"{lr}/{key}/{seed}", lr + seed / 100, {"lr": lr}, key=key, lower=key == "loss")
        for lr in (1, 2)
        for key, seeds in (("psnr", 2), ("loss", 3))
        for seed in range(seeds)
    ]
    entries += [entry("dead", 9.0, {"lr": 1}, key="psnr", lower=False, status="crashed")]
    entries += [entry("blind", None, {"lr": 3}), entry("alone", 1.0, {"lr": 4}, key="ppl")]
    assert [
        (each.values["lr"], each.kind and each.kind.key, len(each.counted), each.left_out, each.verdict)
        for each in group_results(entries, "lr")
    ] == [
        (1, "loss", 3, {}, "best"),
        (1, "psnr", 2, {"dead": "crashed"}, "worse"),
        (2, "loss", 3, {}, "worse"),
        (2, "psnr", 2, {}, "best"),
        (3, None, 0, {"blind": "no val result"}, None),
        (4, "ppl", 1, {}, None),
    ]


def test_a_groups_curves_are_not_averaged_over_two_scales(write, tmp_path):
    for value in (0.8, 0.9, 70.0):
        write(value, value, best="max_accuracy")
    figure = read_runs(tmp_path).plot("accuracy", group="model")
    assert {line.get_label(): line.get_ydata()[0] for line in figure.axes[0].lines} == pytest.approx(
        {
            "model=tiny, by accuracy, as a fraction (n=2): val": 0.85,
            "model=tiny, by accuracy, in percent (n=1): val": 70,
        }
    )


def test_released_columns_keep_their_positions_and_a_setting_keeps_its_name(write, tmp_path, capsys):
    for tied, value in itertools.product((False, True), (1.0, 2.0)):
        write(value, config={"tied": tied, "verdict": "mine"})
    header, first, _ = csv.reader(
        io.StringIO(printed(capsys, tmp_path, "--group", "tied", "verdict", "--format", "csv"))
    )
    assert header == [
        "tied",
        "verdict",
        "n",
        "best_key",
        "best_mean",
        "best_std",
        "left_out",
        "verdict_",
        "tied_",
    ]
    assert first[:3] + first[-2:] == ["False", "mine", "2", "best", "True"]
    assert printed(capsys, tmp_path, "--group", "tied").count("best (tie)") == 2


# The default group.


def grid(extra=lambda lr, seed: {}, seed_key="seed"):
    return [{"lr": lr, seed_key: seed} | extra(lr, seed) for lr in (0.1, 0.2) for seed in range(3)]


def default_of(configs):
    return default_group([entry(str(number), 1.0, config) for number, config in enumerate(configs)])


@pytest.mark.parametrize(
    "key", ["seed", "data_seed", "trainer/seed", "random_state", "seed_everything", "RNG_SEED", "manualSeed"]
)
def test_a_seed_is_averaged_over(key):
    assert default_of(grid(seed_key=key)) == ["lr"]


@pytest.mark.parametrize("key", ["seed_length", "num_seeds", "seed_text", "linseed", "fold"])
def test_what_only_sounds_like_a_seed_is_not(key):
    assert default_of(grid(seed_key=key) * 2) == ["lr", key]


@pytest.mark.parametrize("key", ["output_dir", "run_name", "trainer/logging_dir", "hostname", "my_own_label"])
def test_what_is_unique_to_each_run_is_passed_over_though_one_was_started_twice(key):
    configs = grid(lambda lr, seed: {key: f"out/{lr}-{seed}"})
    assert default_of(configs) == default_of(configs + configs[:1]) == ["lr"]


@pytest.mark.parametrize(
    "configs",
    [
        [{"lr": lr} for lr in (0.1, 0.2, 0.3)],
        [{"lr": lr, "output_dir": f"out/{lr}"} for lr in (0.1, 0.2, 0.3)],
        [{"lr": random.Random(seed).random(), "seed": seed} for seed in range(8)],
        [{"model_name": name, "seed": seed} for seed, name in enumerate(("vit", "resnet", "convnext"))],
        [{"data_dir": name, "seed": 0} for name in ("data/a", "data/b")],
        [{}, {}, {}],
        [{"lr": 0.1}, {}, {}],
    ],
)
def test_runs_that_repeat_no_setting_are_not_grouped(configs):
    assert default_of(configs) is None


def test_a_name_that_several_seeds_share_is_a_setting():
    assert default_of([{"run_name": name, "seed": seed} for name in "ab" for seed in range(3)]) == [
        "run_name"
    ]


def test_repeats_of_one_setting_are_one_group_without_the_runs_that_have_no_config():
    entries = [entry(str(seed), seed, {"seed": seed, "tag2": f"try-seed{seed}"}) for seed in (1, 3)]
    entries.append(entry("stranger", 100.0))
    assert default_group(entries) == []
    [result] = group_results(entries, [])
    assert (result.mean, result.left_out, result.verdict) == (2, {"stranger": "no config"}, None)


# Settings.

SETTINGS = [0.99995, 1, "1", True, "True", None, "-", "", " ", 1e-4, 1.00001e-4, [1], "[1]", "a\nb", "a\\nb"]
SETTINGS += [12345.5, '"1"', 2**63 + 1]


def test_different_settings_look_different_and_stay_printable():
    texts = list(map(setting_text, SETTINGS))
    assert len(set(texts)) == len(SETTINGS)
    assert "".join(texts).isprintable()
    assert texts[:4] == ["0.99995", "1", '"1"', "True"]


def test_different_settings_are_different_groups():
    entries = [entry(str(row), 1.0, {"x": x}) for row, x in enumerate([*SETTINGS, 1.0, [1.0]])]
    results = group_results(entries, "x")
    assert len({each.label for each in results}) == len(results) == len(SETTINGS)


def test_settings_are_exact_wherever_they_are_shown(write, tmp_path, capsys):
    paths = [write(1.0, 1.0, config={"beta": beta}) for beta in (0.99995, 0.999951)]
    runs = read_runs(tmp_path)
    legend = " ".join(text.get_text() for text in runs.plot(group="beta").legends[0].get_texts())
    texts = [repr(runs), runs._repr_html_(), legend, str(compare(*paths))]
    for form, group in itertools.product(("table", "markdown", "latex", "csv"), ([], ["--group", "beta"])):
        texts.append(printed(capsys, tmp_path, "--format", form, *group))
    assert [(text.count("0.99995"), text.count("0.999951")) for text in texts] == [(2, 1)] * 12


def test_a_large_seed_beside_a_missing_one_is_not_rounded(write, tmp_path):
    write(1.0, config={"seed": 2**62 + 1})
    write(1.0)
    assert list(read_runs(tmp_path).table()["config/seed"]) == [2**62 + 1, None]
