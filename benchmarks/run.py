"""Our reader beside its peers, in one run. Prints Markdown tables; see docs/performance.md."""

import argparse
import importlib.util
import json
import math
import subprocess
import sys
from pathlib import Path

import data

OURS = "napari-volio"
# Each file's peers, and the goals for the first plane and for a step.
BROWSED = {
    "lz4.zarr": (["dask", "napari-ome-zarr"], 10, 15),
    "zstd-sharded.zarr": (["dask", "napari-ome-zarr"], 10, 15),
    "gzip.zarr": (["dask", "napari-ome-zarr"], 4, 15),
    "gzip.n5": (["napari-n5"], 4, 15),
    "gzip.h5": (["dask"], 4, 15),
    "tiled.tif": (["dask"], 2, 2),
    "striped.tif": (["dask"], 2, 2),
}


def installed(who):
    return importlib.util.find_spec(who.replace("-", "_")) is not None


def table(*header):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def ms(seconds):
    return f"{1000 * seconds:,.{int(seconds < 0.02)}f}"


def mb(nbytes):
    return f"{nbytes / 1e6:,.0f}"


def against(ratio, goal, at_most=False):
    met = ratio <= goal if at_most else ratio >= goal
    return f"{ratio:.{1 if ratio >= 3 else 2}f}×" + ("" if met else f" (goal {goal}×: missed)")


class Bench:
    def __init__(self, folder, repeats):
        self.folder, self.repeats = folder, repeats
        self.browsed = {}

    def run_once(self, job, name, who):
        script = Path(__file__).with_name("measure.py")
        run = subprocess.run(
            [sys.executable, script, job, self.folder, name, who], capture_output=True, text=True
        )
        if run.returncode:
            sys.exit(f"{job} {name} {who} failed:\n{run.stderr}")
        return json.loads(run.stdout.splitlines()[-1])

    def compare(self, job, name, rivals=(OURS,), repeats=None):
        """Rivals take turns, and each keeps its best: other load on a machine only adds time."""
        turns = [
            [self.run_once(job, name, who) for who in rivals]
            for _ in range(repeats or self.repeats)
        ]
        return [
            {key: min(run[key] for run in runs) for key in runs[0]}
            for runs in zip(*turns, strict=True)
        ]

    def browse(self):
        table(
            "File",
            "Peer",
            "First plane, ms: ours / peer",
            "Faster",
            "Step, ms: ours / peer",
            "Faster",
            "MB above idle: ours / peer",
        )
        for name, (peers, first_goal, step_goal) in BROWSED.items():
            present = list(filter(installed, peers))
            ours, *others = self.compare("browse", name, [OURS, *present])
            self.browsed[name] = ours, others
            for peer in sorted(set(peers) - set(present)):
                line(name, peer, "not installed", *[""] * 4)
            for peer, theirs in zip(present, others, strict=True):
                cells = []
                for key, goal in (("first", first_goal), ("step", step_goal)):
                    cells += [
                        f"{ms(ours[key])} / {ms(theirs[key])}",
                        against(theirs[key] / ours[key], goal),
                    ]
                line(name, peer, *cells, f"{mb(ours['above_idle'])} / {mb(theirs['above_idle'])}")

    def cold(self):
        table("File", "Cold plane, ms", "Bare read, ms", "Ours over bare")
        for name in BROWSED:
            runs = self.compare("cold", name, [OURS, "bare"], 2 * self.repeats)
            ours, bare = (run["time"] for run in runs)
            line(name, ms(ours), ms(bare), against(ours / bare, 1.3, at_most=True))

    def scroll(self):
        table("File", "Slowest step at 20 a second, ms", "Cold plane in napari, ms", "Share")
        for name in ("gzip.zarr", "gzip.n5", "gzip.h5"):
            slowest = self.compare("scroll", name)[0]["slowest"]
            cold = (self.browsed.get(name) or self.compare("browse", name))[0]["cold"]
            line(name, ms(slowest), ms(cold), against(slowest / cold, 0.2, at_most=True))

    def others(self):
        table("Work", "Ours", "Beside", "Ratio")
        runs = self.compare("whole", "bzip2.klb", list(filter(installed, [OURS, "pyklb"])))
        ours, theirs = runs[0]["time"], runs[-1]["time"]
        if installed("pyklb"):
            line(
                "Read a whole KLB",
                f"{ms(ours)} ms",
                f"pyklb: {ms(theirs)} ms",
                against(theirs / ours, 0.9),
            )
        else:
            line("Read a whole KLB", f"{ms(ours)} ms", "pyklb is not installed", "")
        small, large = (self.compare("tile", name)[0] for name in ("1e3.zarr", "1e9.zarr"))
        cells = [f"{ms(run['time'])} ms, {mb(run['peak'])} MB in all" for run in (large, small)]
        line(
            "Open and show a tile, 10⁹ chunks",
            cells[0],
            f"10³ chunks: {cells[1]}",
            against(large["time"] / small["time"], 3, at_most=True),
        )

    def export(self):
        table("Export", "Time, ms", "MB above idle", "Faster")
        ours, theirs = self.compare("export", "lz4.zarr/0", [OURS, "dask"])
        line("dask, one level", ms(theirs["time"]), mb(theirs["above_idle"]), "")
        line(
            "Ours, with pyramid",
            ms(ours["time"]),
            mb(ours["above_idle"]),
            against(theirs["time"] / ours["time"], 3),
        )
        large = self.run_once("export", "ten-times.zarr", OURS)
        line("Ours, ten times the volume", ms(large["time"]), mb(large["above_idle"]), "")

    def writing(self):
        table("Work", "Ours", "Beside", "Ratio")
        ours, theirs = self.compare("many_rois", "lz4.zarr/0", [OURS, "h5py"], repeats=1)
        line(
            "1,000 ROIs of 64 kB into one HDF5 file: bytes written",
            f"{mb(ours['written'])} MB",
            f"their size: {mb(ours['size'])} MB",
            against(ours["written"] / ours["size"], 3, at_most=True),
        )
        rows = [("The same: time", "h5py", ours, theirs, None)]
        for job, work, peer, goal in [
            ("hdf5_blocks", "268 MB into gzip HDF5, from two workers", "h5py", 1.5),
            ("shards", "268 MB into zstd shards", "tensorstore", 1.2),
        ]:
            rows.append((work, peer, *self.compare(job, "lz4.zarr/0", [OURS, peer]), goal))
        for work, peer, ours, theirs, goal in rows:
            ratio = against(ours["time"] / theirs["time"], goal or math.inf, at_most=True)
            line(work, f"{ms(ours['time'])} ms", f"{peer}: {ms(theirs['time'])} ms", ratio)

    def plot(self, path):
        from matplotlib.figure import Figure

        figure = Figure((9, 3.4), layout="constrained")
        rows = {name: pair for name, pair in self.browsed.items() if pair[1]}
        panels = figure.subplots(1, 2, sharey=True)
        for axes, key, title in zip(
            panels, ("first", "step"), ("Drop to first plane", "One z step"), strict=True
        ):
            ours = [1000 * own[key] for own, _ in rows.values()]
            best = [1000 * min(peer[key] for peer in peers) for _, peers in rows.values()]
            axes.hlines(list(rows), ours, best, color="0.8", zorder=0)
            axes.scatter(ours, list(rows), color="#0072b2", label=OURS)
            axes.scatter(best, list(rows), color="#d55e00", marker="s", label="fastest peer")
            axes.set(title=title, xscale="log", xlabel="milliseconds")
        panels[0].invert_yaxis()
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parts = ["browse", "cold", "scroll", "others", "export", "writing"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("build/bench"), help="needs 8 GB")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    data.build(arguments.data.resolve())
    bench = Bench(arguments.data.resolve(), arguments.repeats)
    for part in arguments.only:
        getattr(bench, part)()
    if arguments.plot:
        bench.plot(arguments.plot)
