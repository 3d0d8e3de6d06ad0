from itertools import permutations, product
from statistics import fmean

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_curve

from gaitfast.data import Walk
from gaitfast.evaluation import Protocol, matching
from gaitfast.evaluation.baselines import GeiRecogniser
from gaitfast.evaluation.intervals import estimate, subject_groups
from gaitfast.evaluation.metrics import measure, random_precision
from gaitfast.evaluation.results import worst_mistakes
from gaitfast.evaluation.verification import LEVELS, levels
from gaitfast.protocols.trials import Trials
from tests.toy import PROTOCOL


class Lookup(GeiRecogniser):
    """A feature is a walk's index, and scores come from tables."""

    scores_are_similarities = False

    def __init__(self, ranking, likeness):
        super().__init__(torch.device("cpu"))
        self.ranking, self.likeness = (
            torch.tensor(table, dtype=torch.float32) for table in (ranking, likeness)
        )

    def scores(self, probes, gallery, sizes):
        return {"own": self.ranking[probes[:, None], gallery]}

    def similarity(self, probes, gallery):
        return self.likeness[probes[:, None], gallery]


def run(protocol, walks, ranking, likeness):
    trials = Trials(protocol, walks, range(len(walks)))
    found = matching.Outcomes(trials, torch.device("cpu"))
    matching.match(
        Lookup(ranking, likeness), found, torch.tensor(trials.probes), torch.tensor(trials.gallery)
    )
    return found


def brute_force(walks, ranking, likeness, gallery_views):
    """Each cell's ranks and average precisions, and every pair's truth and similarity."""
    ranks, precisions, pairs = {}, {}, []
    for probe, walk in enumerate(walks):
        for view in ["all"] if gallery_views == "pooled" else set("012") - {walk.view}:
            gallery = [i for i, w in enumerate(walks) if w.condition != "p" and view in ("all", w.view)]
            if walk.condition == "p" and gallery:
                order = list(
                    dict.fromkeys(walks[i].subject for i in sorted(gallery, key=lambda i: -ranking[probe, i]))
                )
                truth = [walks[index].subject == walk.subject for index in gallery]
                cell = (view if view == "all" else walk.view, view)
                ranks.setdefault(cell, []).append(order.index(walk.subject) + 1 if any(truth) else np.inf)
                precision = average_precision_score(truth, ranking[probe, gallery]) if any(truth) else 0
                precisions.setdefault(cell, []).append(precision)
                pairs += zip(truth, likeness[probe, gallery], strict=True)
    return ranks, precisions, np.array(pairs).T


@pytest.mark.parametrize(("seed", "gallery_views"), list(product(range(3), ["other", "pooled"])))
def test_every_metric_equals_brute_force_and_scikit_learn(seed, gallery_views, monkeypatch):
    random = np.random.default_rng(seed)
    labels = product((f"{n:02d}" for n in range(24 + 4 * seed)), ["g1", "g2", "g3", "p"][seed:], "012")
    walks = [Walk(*each, 1) for each in labels if random.random() < 0.8]
    same = np.equal.outer(*[[walk.subject for walk in walks]] * 2)
    # Coarse scores, so that there are many ties.
    ranking, likeness = np.round(random.normal(0.3 * same, 0.2, (2, *same.shape)).clip(-1, 1) * 32) / 32
    probes = {"p": {"conditions": ["p"], "gallery_views": gallery_views}}
    monkeypatch.setattr(matching, "PROBES_AT_ONCE", 7)
    monkeypatch.setattr(matching, "GALLERY_WALKS_AT_ONCE", 70)
    monkeypatch.setattr(matching, "SCORES_IN_CACHE", 200)
    figure = measure(
        run(Protocol(name="", train=1, gallery=["g*"], probes=probes), walks, ranking, likeness), "p"
    )
    found = {name: each and each.value / 100 for name, each in figure.metrics.items()}

    ranks, precisions, (truth, scores) = brute_force(walks, ranking, likeness, gallery_views)
    cmc = [fmean(np.mean(np.array(cell) <= k) for cell in ranks.values()) for k in range(1, 11)]
    assert figure.cmc[:10] == pytest.approx(100 * np.array(cmc))
    assert [found["rank-1"], found["rank-5"], found["rank-10"]] == pytest.approx([cmc[0], cmc[4], cmc[9]])
    assert found["mAP"] == pytest.approx(fmean(map(fmean, precisions.values())))
    assert {(a, b): value for a, row in figure.cells.items() for b, value in row.items()} == pytest.approx(
        {cell: 100 * np.mean(np.array(values) == 1) for cell, values in ranks.items()}
    )

    far, tdr, _ = roc_curve(truth, scores, drop_intermediate=False)
    assert (figure.genuine_pairs, figure.impostor_pairs) == (truth.sum(), (1 - truth).sum())
    for rate in (0.1, 1, 5):
        assert found[f"TDR at {rate}% FAR"] == pytest.approx(tdr[far <= rate / 100].max())
    assert np.interp(found["EER"], far, tdr) == pytest.approx(1 - found["EER"])
    drawn = {(round(x / 100, 9), round(y / 100, 9)) for x, y in zip(*figure.roc.values(), strict=True)}
    assert len(drawn) > 10 and drawn <= set(zip(far.round(9), tdr.round(9), strict=True))
    assert all(0 <= each.low <= each.value <= each.high <= 100 for each in figure.metrics.values())


def test_cells_weigh_equally_and_a_probe_without_a_gallery_entry_is_wrong():
    names = ["A a 0", "B a 0", "A a 1", "B a 1", "C a 1", "A b 0", "A b 1", "B b 1", "C b 1"]
    scores = np.zeros((9, 9))
    scores[np.arange(5, 9)[:, None], [[0, 2], [0, 2], [0, 3], [1, 4]]] = 1
    found = run(PROTOCOL, [Walk(*name.split(), 1) for name in names], scores, scores)

    cross, same = measure(found, "cross-view"), measure(found, "same-view")
    assert cross.cells == {"0": {"1": 100}, "1": {"0": pytest.approx(100 / 3)}}
    assert (cross.rank1, cross.chance) == pytest.approx((200 / 3, 100 / 3))
    assert (cross.probes, cross.unenrolled_probes, cross.gallery_subjects) == (4, 1, 2.5)
    assert (same.rank1, same.chance, same.unenrolled_probes) == pytest.approx((100, 250 / 6, 0))
    assert cross.impostor_pairs == 6 and cross.metrics["TDR at 5% FAR"] is None
    assert [tuple(vars(mistake).values()) for mistake in worst_mistakes(found)] == [(7, 0, 1, 2)]


def test_random_scores_come_out_at_the_chance_levels():
    walks = [Walk(f"{n:02d}", *each, 1) for n in range(25) for each in product("ab", "0123456789")]
    scores = np.random.default_rng(0).uniform(-1, 1, (500, 500))
    for each in measure(run(PROTOCOL, walks, scores, scores), "cross-view").metrics.values():
        assert each.value == pytest.approx(each.chance, abs=2.5) and each.low <= each.chance <= each.high


@pytest.mark.parametrize(("own", "walks"), [(1, 1), (1, 4), (2, 5), (3, 3)])
def test_the_chance_of_average_precision_is_its_mean_over_all_orders(own, walks):
    truth = np.arange(walks) < own
    expected = fmean(average_precision_score(truth, order) for order in permutations(range(walks)))
    assert random_precision(np.array([own, 0]), np.array([walks, walks])) == pytest.approx([expected, 0])


def test_levels_keep_the_order_and_part_crowded_scores():
    steps = levels(torch.linspace(1.01, -1.01, 100_001))
    assert (steps[0], steps[-1]) == (0, LEVELS - 1) and steps.diff().min() == 0
    assert levels(1 - torch.arange(1000) * 1e-7).unique().numel() == 1000


@pytest.mark.parametrize(
    ("subjects", "right", "wrong"), [(10, 3, 3), (16, 8, 0.5), (50, 1, 0.5), (200, 50, 50)]
)
def test_intervals_hold_the_truth_when_subjects_differ(subjects, right, wrong):
    random, groups, trials = np.random.default_rng(0), subject_groups(np.arange(subjects)), 12
    found = []
    for _ in range(300):
        hits = random.binomial(trials, random.beta(right, wrong, subjects))
        totals = np.stack([np.bincount(groups, hits), trials * np.bincount(groups)], 1)
        found.append(estimate(lambda sums: sums[0] / sums[1], totals, subjects, subjects * trials, 0))
    assert fmean(each.low <= 100 * right / (right + wrong) <= each.high for each in found) > 0.92
    # An exact normal interval is 3.9 deviations wide.
    assert fmean(each.high - each.low for each in found) < 5 * np.std([each.value for each in found])
