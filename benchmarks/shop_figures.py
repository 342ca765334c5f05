"""The simulated shop's figures, through `run`, `pin` and `stats` with default settings, against the simulator's truth.

    python benchmarks/shop_figures.py FOLDER [--seeds 206 207 208] [--hours 2]

Each seed is filmed from noon on another day. FOLDER keeps the scenes and runs, so a second call only counts again.
"""

import argparse
import shutil
from datetime import datetime
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import birdsight
from birdsight.pipeline import save_shop
from birdsight.simulation import Shop

DAYS = (23, 24, 27, 28, 29)  # of March 2026: those with no outage, whose true figures can be known
AISLES = ["fruit", "bakery", "drinks", "household"]
MATCH_M = 0.5


def mapped(folder, seed, hours):
    shop, run = folder / f"s{seed}", folder / f"r{seed}"
    if not (run / "zones.geojson").exists():
        save_shop(Shop(seed, datetime(2026, 3, DAYS[seed % len(DAYS)], 12), hours), shop)
        birdsight.run(sorted(shop.glob("sightings/*.parquet")), out=run)
        birdsight.pin(run, shop / "pins.csv")
        shutil.copy(shop / "zones.geojson", run)
    return shop, run


def true_figures(truth, hours):
    """By the name of each figure, a series over hours, zones or pairs of zones."""
    customers = truth["people"].query("not staff").id
    visits, crossings = (truth[name][truth[name].id.isin(customers)] for name in ("visits", "crossings"))
    visits = visits.assign(dwell_s=visits.leave_s - visits.enter_s)
    inside, served = visits[visits.zone == "shop"], visits[visits.outcome == "served"]
    legs = visits[visits.zone.isin([*AISLES, "till"]) | visits.outcome.notna()].sort_values(["id", "enter_s"])
    legs = legs.assign(before=legs.groupby("id").zone.shift())
    flows = legs[legs.before != legs.zone].groupby(["before", "zone"]).size()

    def hourly(figure):
        return pd.Series({start: figure(start, start + 3600) for start in hours})

    def footfall(way):
        return hourly(lambda a, b: ((crossings.way == way) & crossings.time_s.between(a, b, "left")).sum())

    return {
        "hourly footfall in": footfall("in"),
        "hourly footfall out": footfall("out"),
        "hourly occupancy": hourly(lambda a, b: (inside.leave_s.clip(a, b) - inside.enter_s.clip(a, b)).sum() / 3600),
        "mean wait": served.groupby("zone").dwell_s.mean(),
        "served": served.groupby("zone").size(),
        "gave up": visits[visits.outcome == "gave up"].groupby("zone").size(),
        "mean dwell": visits[visits.zone.isin([*AISLES, "till", "shop"])].groupby("zone").dwell_s.mean(),
        "share who stop": visits[visits.zone.isin(AISLES)].groupby("zone").stopped.mean(),
        "flows": flows,
    }


def found_figures(stats):
    tables = {name: pd.DataFrame(table) for name, table in stats.tables.items()}
    door, zones, queues = (
        tables["lines_by_hour"].set_index("from_s"),
        *(tables[n].set_index("zone") for n in ("zones", "queues")),
    )
    return {
        "hourly footfall in": door.footfall_in,
        "hourly footfall out": door.footfall_out,
        "hourly occupancy": tables["zones_by_hour"].query("zone == 'shop'").set_index("from_s").mean_present,
        "mean wait": queues.mean_wait_s,
        "served": queues.served,
        "gave up": queues.gave_up,
        "mean dwell": zones.mean_dwell_s,
        "share who stop": zones.share_stopped,
        "flows": tables["flows"].set_index(["from_zone", "to_zone"]).moves,
    }


def group_counts(stats, shop, run, people):
    """Of pairs of true people: in one group rightly, in one group by `stats`, and truly in one party."""
    true, tracks = pd.read_csv(shop / "truth.csv"), pd.read_csv(run / "tracks.csv")
    tracks = tracks.assign(second=tracks.time_s.round()).query("abs(time_s - second) < 0.125")
    near = tracks.merge(true, left_on="second", right_on="time_s", suffixes=("", "_true"))
    near = near.assign(off_m=np.hypot(near.x_m - near.x_m_true, near.y_m - near.y_m_true)).query(f"off_m < {MATCH_M}")
    near = near.sort_values("off_m").drop_duplicates(["id", "second"])
    groups, of_id = pd.DataFrame(stats.groups), dict(list(near.groupby("id")))

    def whose(member):
        """Whom that id follows for most of the group's time."""
        own = of_id.get(member.id, near[:0])
        own = own.id_true[own.second.between(member.first_s, member.last_s)]
        return own.mode().iloc[0] if len(own) else -member.id

    groups["true"] = groups.apply(whose, axis=1)

    def pairs(members):
        return {pair for _, own in members for pair in combinations(sorted(set(own)), 2)}

    found, wanted = pairs(groups.groupby("group_id").true), pairs(people.groupby("party").id)
    return np.array([len(found & wanted), len(found), len(wanted)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(206, 212))
    parser.add_argument("--hours", type=int, default=2)
    arguments, rows, pairs = parser.parse_args(), [], []
    for seed in arguments.seeds:
        shop, run = mapped(arguments.folder, seed, arguments.hours)
        truth = {file.stem: pd.read_csv(file) for file in shop.glob("truth/*.csv")}
        stats = birdsight.stats(run)
        hours = stats.crowd_by_hour["from_s"][stats.crowd_by_hour["coverage"] > 0.5]
        found = found_figures(stats)
        for name, true in true_figures(truth, hours).items():
            own, true = found[name].align(
                true.rename_axis(found[name].index.names), "outer" if name == "flows" else "right", fill_value=0
            )
            rows += [(name, seed, str(key), true[key], own[key]) for key in true.index]
        pairs.append(group_counts(stats, shop, run, truth["people"]))
        print(
            f"seed {seed}: groups F1 {2 * pairs[-1][0] / pairs[-1][1:].sum():.3f}, {len(stats.staff['id'])} staff ids"
        )
    table = pd.DataFrame(rows, columns=["figure", "seed", "of", "true", "found"])
    table["off"], table["percent"] = (table.found - table.true).abs(), 100 * (table.found / table.true - 1)
    table.to_csv(arguments.folder / "figures.csv", index=False)
    for name, own in table.groupby("figure", sort=False):
        each = own.groupby("seed").off.sum() / own.groupby("seed").true.sum()
        worst = own.query("true >= 20" if name == "flows" else "true > 0").sort_values("percent", key=abs).iloc[-1]
        print(
            f"{name}: off by {own.off.sum() / own.true.sum():.1%} over {len(own)} values; worst seed {each.max():.1%}"
        )
        print(
            f"    worst {worst.percent:+.1f} %: {worst.found:.4g} for {worst.true:.4g}, seed {worst.seed}, {worst.of}"
        )
    right, found, wanted = np.sum(pairs, axis=0)
    print(f"groups: F1 {2 * right / (found + wanted):.3f}, with {right} of {wanted} pairs and {found - right} others")


if __name__ == "__main__":
    main()
