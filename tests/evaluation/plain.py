"""The field's protocols, written out with sorts and loops in double precision. It imports nothing of ours.

Rows are (subject, condition, view). Each function gives percentages by probe set and metric.
"""

from statistics import fmean

import numpy as np

RANKS = (1, 5, 10, 20)


def distances(embeddings, metric):
    parts = np.moveaxis(np.atleast_3d(embeddings).astype(float), 2, 0)
    if metric == "euclidean":
        return np.mean([[np.linalg.norm(part - row, axis=1) for row in part] for part in parts], 0)
    units = parts / np.linalg.norm(parts, axis=2, keepdims=True)
    return np.mean([1 - unit @ unit.T for unit in units], 0)


def nearest_first(table, probe, gallery):
    return sorted(gallery, key=table[probe].__getitem__)


def one_probe(rows, table, probe, gallery):
    order = nearest_first(table, probe, gallery)
    places = [place for place, other in enumerate(order, 1) if rows[other][0] == rows[probe][0]]
    if not places:
        return None
    return {
        **{f"rank-{rank}": places[0] <= rank for rank in RANKS},
        "mAP": fmean(found / place for found, place in enumerate(places, 1)),
        "mINP": len(places) / places[-1],
    }


WRONG = dict.fromkeys([*(f"rank-{rank}" for rank in RANKS), "mAP", "mINP"], 0)


def mean_of(results, factor=1):
    return {metric: factor * fmean(result[metric] for result in results) for metric in WRONG}


def where(rows, test):
    return [index for index, (_, condition, _) in enumerate(rows) if test(condition)]


def by_views(rows, table, probes, gallery, meet=lambda own, other: own != other):
    """Each probe view against each gallery view. A probe without a match is wrong."""
    views, cells = sorted({view for *_, view in rows}), []
    for own in views:
        for other in views:
            askers = [index for index in probes if rows[index][2] == own]
            enrolled = [index for index in gallery if rows[index][2] == other]
            if meet(own, other) and askers and enrolled:
                cells.append(mean_of([one_probe(rows, table, each, enrolled) or WRONG for each in askers]))
    return mean_of(cells, 100)


def cross_view(rows, table, gallery, probe_sets, **options):
    enrolled = where(rows, gallery.__contains__)
    return {
        name: by_views(rows, table, where(rows, conditions.__contains__), enrolled, **options)
        for name, conditions in probe_sets.items()
    }


def casia_a(rows, table):
    walks = ["1", "2"]
    across = cross_view(rows, table, walks, {"cross-view": ["3", "4"]})
    return across | cross_view(rows, table, walks, {"same-view": ["3", "4"]}, meet=str.__eq__)


def casia_c(rows, table):
    probes = {"fn": ["fn02", "fn03"]} | {name: [f"{name}00", f"{name}01"] for name in ("fs", "fq", "fb")}
    return cross_view(rows, table, ["fn00", "fn01"], probes, meet=str.__eq__)


NORMAL = ["nm-01", "nm-02", "nm-03", "nm-04"]
CASIA_B = {"nm": ["nm-05", "nm-06"], "bg": ["bg-01", "bg-02"], "cl": ["cl-01", "cl-02"]}


def casia_b(rows, table):
    return cross_view(rows, table, NORMAL, CASIA_B)


def casia_b_62(rows, table):
    probes = {"nm": CASIA_B["nm"]}
    return cross_view(rows, table, NORMAL, probes, meet=lambda a, b: a != b and int(a) in (54, 90, 126))


def casia_b_views(rows, table):
    return cross_view(rows, table, NORMAL, {"nm": CASIA_B["nm"]}, meet=lambda a, b: a != b == "090")


def casia_b_appearance(rows, table):
    def meet(own, other):
        return int(own) in (54, 90, 126) and abs(int(own) - int(other)) == 18

    return cross_view(rows, table, NORMAL, {name: CASIA_B[name] for name in ("bg", "cl")}, meet=meet)


def casia_b_ablation(rows, table):
    return cross_view(rows, table, ["nm-01"], {"cl": ["cl-02"]}, meet=lambda a, b: a == b == "090")


def ou_mvlp(rows, table):
    return cross_view(rows, table, ["01"], {"nm": ["00"]})


def casia_e(rows, table):
    def named(scenes, dress):
        return [f"{height}-scene{scene}-{dress}-{n}" for height in "HL" for scene in scenes for n in "12"]

    probes = {dress: named(["2", "3", "3_s"], dress) for dress in ("nm", "bg", "cl")}
    return cross_view(rows, table, named("1", "nm"), probes, meet=lambda a, b: a != b and "270" not in (a, b))


def sustech1k(rows, table):
    marks = {"Normal": "01-nm", "Bag": "bg", "Clothing": "cl", "Carrying": "cr", "Umbrella": "ub"}
    marks |= {"Uniform": "uf", "Occlusion": "oc", "Night": "nt", "Overall": "01 02 03 04"}
    conditions = {condition for _, condition, _ in rows}

    def holding(words):
        return [condition for condition in conditions if any(word in condition for word in words.split())]

    return cross_view(rows, table, holding("00-nm"), {name: holding(words) for name, words in marks.items()})


def pooled(rows, table, probes, gallery):
    return mean_of([one_probe(rows, table, probe, gallery) or WRONG for probe in probes], 100)


def fvg(rows, table):
    def videos(*spans):
        return where(
            rows, [f"s{session}-{n:02d}" for session, numbers in spans for n in numbers].__contains__
        )

    both, others = videos((1, [2]), (2, [2])), [1, *range(3, 13)]
    return {
        "WS": pooled(rows, table, videos((1, range(4, 10)), (2, range(4, 7))), both),
        "CB": pooled(rows, table, videos((1, range(10, 13))), videos((1, [2]))),
        "CL": pooled(rows, table, videos((2, range(7, 10))), videos((2, [2]))),
        "CBG": pooled(rows, table, videos((2, range(10, 13))), videos((2, [2]))),
        "All": pooled(rows, table, videos((1, others), (2, others), (3, range(1, 13))), both),
    }


def usf(rows, table):
    return {"A": pooled(rows, table, where(rows, "probe-a".__eq__), where(rows, "gallery".__eq__))}


def grew(rows, table):
    return {"local": pooled(rows, table, where(rows, "02".__eq__), where(rows, "01".__eq__))}


def grew_submission(rows, table):
    gallery, lines = where(rows, ("01", "02").__contains__), []
    for probe in where(rows, "03".__eq__):
        found = [str(int(rows[other][0])) for other in nearest_first(table, probe, gallery)[:20]]
        lines.append(",".join([rows[probe][2], *found]))
    return ["videoId," + ",".join(f"rank{rank}" for rank in range(1, 21)), *lines]


def gait3d(rows, table, listed):
    """A probe without a match is left out."""
    probes = [index for index, row in enumerate(rows) if "-".join(row) in listed]
    gallery = [index for index in range(len(rows)) if index not in probes]
    return {"all": mean_of([*filter(None, (one_probe(rows, table, each, gallery) for each in probes))], 100)}


def ccpg(rows, table):
    rows = [(subject, condition, view.split("_")[0]) for subject, condition, view in rows]
    changes = {
        "CL": (["U0_D0", "U0_D0_BG"], ["U1_D1", "U2_D2", "U3_D3"]),
        "UP": (["U3_D3"], ["U0_D3"]),
        "DN": (["U1_D0"], ["U1_D1"]),
        "BG": (["U0_D0_BG"], ["U0_D0"]),
    }
    figures = {}
    for name, conditions in changes.items():
        probes, gallery = (where(rows, each.__contains__) for each in conditions)
        figures[name] = by_views(rows, table, probes, gallery)
        # Subject and camera are the first and the last of a row.
        kept = {
            probe: [other for other in gallery if rows[other][::2] != rows[probe][::2]] for probe in probes
        }
        results = (one_probe(rows, table, probe, kept[probe]) for probe in probes)
        figures[f"{name}-reid"] = mean_of([*filter(None, results)], 100)
    return figures
