"""Compare napari-volio with other tools, and print the tables of docs/performance.md."""

import argparse
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import data
from server import ROUND_TRIP_SECONDS

OURS = "napari-volio"
# The files that are browsed, each with the other tools that can open it.
PEERS = {
    "lz4.zarr": ["dask", "napari-ome-zarr"],
    "zstd-sharded.zarr": ["dask", "napari-ome-zarr"],
    "gzip.zarr": ["dask", "napari-ome-zarr"],
    "gzip.n5": ["napari-n5"],
    "gzip.h5": ["dask"],
    "tiled.tif": ["dask"],
    "striped.tif": ["dask"],
}
# Each part is a method of Benchmark that prints one table.
PARTS = [
    "browse",
    "cold",
    "first_plane",
    "freezes",
    "remote",
    "browsing",
    "others",
    "export",
    "writing",
]
# These jobs are in window.py, and the rest in measure.py.
WINDOW_JOBS = {"first_plane", "freezes", "jump", "round_trips", "browsing"}
IN_MEMORY = "memory"
WINDOW_PEER = "napari-ome-zarr"


def is_installed(tool):
    return importlib.util.find_spec(tool.replace("-", "_")) is not None


def print_header(*titles):
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def ms(seconds):
    decimals = 1 if seconds < 0.02 else 0
    return f"{1000 * seconds:,.{decimals}f}"


def mb(nbytes):
    return f"{nbytes / 1e6:,.0f}"


def ratio(numerator, denominator):
    value = numerator / denominator
    decimals = 1 if value >= 3 else 2
    return f"{value:.{decimals}f}×"


def profile_cells(name, ours, in_memory, bare):
    """Say where the processor time of a first plane goes."""
    return [
        name,
        f"{1000 * ours['drawing']:,.0f} / {1000 * in_memory['drawing']:,.0f}",
        f"{ours['drawings']} / {in_memory['drawings']}",
        f"{1000 * ours['decoding']:,.0f} + {1000 * ours['system']:,.0f}",
        f"{1000 * bare['processor']:,.0f}",
    ]


def lowest_figures(runs):
    """Keep the lowest value of each figure, because other load on the machine only adds to it."""
    return {figure: min(run[figure] for run in runs) for figure in runs[0]}


class Benchmark:
    """Run jobs on the volumes in `folder`, and print their figures."""

    def __init__(self, folder, repeats):
        self.folder = folder
        self.repeats = repeats
        self.browsed = {}  # file name -> tool -> figures, which `plot` uses again

    def run_once(self, job, name, tool):
        """Run a job in a fresh process, and return its figures."""
        script = Path(__file__).with_name("window.py" if job in WINDOW_JOBS else "measure.py")
        command = [sys.executable, script, job, self.folder, name, tool]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            sys.exit(f"{job} {name} {tool} failed:\n{process.stderr}")
        return json.loads(process.stdout.splitlines()[-1])

    def compare(self, job, name, tools, repeats=None):
        """Let the tools take turns at a job, and return each tool's best figures by its name."""
        runs = {tool: [] for tool in tools}
        for _ in range(repeats or self.repeats):
            for tool in tools:
                runs[tool].append(self.run_once(job, name, tool))
        return {tool: lowest_figures(runs[tool]) for tool in tools}

    def measure_ours(self, job, name):
        return self.compare(job, name, [OURS])[OURS]

    def browse(self):
        """Time the first plane and a step in z, in napari."""
        print_header(
            "File",
            "Peer",
            "First plane, ms: ours / peer",
            "Faster",
            "Step, ms: ours / peer",
            "Faster",
            "MB above idle: ours / peer",
        )
        for name, peers in PEERS.items():
            installed = [peer for peer in peers if is_installed(peer)]
            results = self.compare("browse", name, [OURS, *installed])
            self.browsed[name] = results
            for peer in peers:
                if peer not in installed:
                    print_row(name, peer, "not installed", "", "", "", "")
                    continue
                ours, theirs = results[OURS], results[peer]
                print_row(
                    name,
                    peer,
                    f"{ms(ours['first'])} / {ms(theirs['first'])}",
                    ratio(theirs["first"], ours["first"]),
                    f"{ms(ours['step'])} / {ms(theirs['step'])}",
                    ratio(theirs["step"], ours["step"]),
                    f"{mb(ours['above_idle'])} / {mb(theirs['above_idle'])}",
                )

    def cold(self):
        """Compare reading an uncached plane with only reading and decoding its chunks."""
        print_header("File", "Cold plane, ms", "Bare read, ms", "Ours over bare")
        for name in PEERS:
            results = self.compare("cold", name, [OURS, "bare"], repeats=2 * self.repeats)
            ours, bare = results[OURS]["time"], results["bare"]["time"]
            print_row(name, ms(ours), ms(bare), ratio(ours, bare))

    def first_plane(self):
        """Compare a drop and a step in a window with napari on the same array in memory."""
        print_header(
            "File",
            "First plane, ms",
            "In memory + bare read, ms",
            "Ratio",
            "Step, ms",
            "In memory, ms",
            "Ratio",
        )
        profiles = []
        for name in (*PEERS, "bzip2.klb"):
            results = self.compare("first_plane", name, [OURS, IN_MEMORY])
            ours, in_memory = results[OURS], results[IN_MEMORY]
            bare = self.compare("cold", name, ["bare"])["bare"]
            print_row(
                name,
                ms(ours["first"]),
                f"{ms(in_memory['first'])} + {ms(bare['time'])}",
                ratio(ours["first"], in_memory["first"] + bare["time"]),
                ms(ours["step"]),
                ms(in_memory["step"]),
                ratio(ours["step"], in_memory["step"]),
            )
            profiles.append(profile_cells(name, ours, in_memory, bare))
        print_header(
            "File",
            "Window, ms: ours / in memory",
            "Drawings: ours / in memory",
            "Loading, ms: own + system",
            "Bare read, ms",
        )
        for cells in profiles:
            print_row(*cells)

    def freezes(self):
        """Find the longest time for which the window does not answer."""
        print_header("Source", "Move", "Ours, ms", "In memory, ms", "Beyond that, ms", WINDOW_PEER)
        for name in ("pyramid.zarr", "server/pyramid.zarr", "gzip.zarr"):
            results = self.compare("freezes", name, [OURS, IN_MEMORY, WINDOW_PEER])
            for move in ("jump", "scroll", "zoom"):
                ours, in_memory, theirs = (figures[move] for figures in results.values())
                beyond = f"{1000 * max(0, ours - in_memory):.0f}"
                print_row(name, move, ms(ours), ms(in_memory), beyond, ms(theirs))

    def remote(self):
        """Open a pyramid on a server, and jump in it."""
        print_header("Work", "Ours", WINDOW_PEER, "Faster")
        tools = [OURS, WINDOW_PEER]
        ours, theirs = self.compare("round_trips", "server/pyramid.zarr", tools).values()
        cells = [f"{run['rounds']} round trips, {ms(run['time'])} ms" for run in (ours, theirs)]
        print_row("Open six levels", *cells, ratio(theirs["time"], ours["time"]))
        ours, theirs = self.compare("jump", "server/pyramid.zarr", tools).values()
        for picture, work in (("coarse", "a first picture"), ("sharp", "the sharp picture, drawn")):
            trips = ours[picture] / ROUND_TRIP_SECONDS
            print_row(
                f"Jump to {work}",
                f"{ms(ours[picture])} ms, the time of {trips:.1f} round trips",
                f"{ms(theirs[picture])} ms",
                ratio(theirs[picture], ours[picture]),
            )

    def browsing(self):
        """Compare the peak memory in ten minutes of random browsing with the cache's budget."""
        print_header("Moves in ten minutes", "Peak, MB above idle", "Budget, MB", "Ratio")
        run = self.run_once("browsing", "ten-times.zarr", OURS)
        used, budget = run["above_idle"], run["budget"]
        print_row(f"{run['moves']:,}", mb(used), mb(budget), ratio(used, budget))

    def others(self):
        """Time reading a KLB file, and opening a huge volume."""
        print_header("Work", "Ours", "Beside", "Ratio")
        work = "Read a whole KLB"
        if is_installed("pyklb"):
            results = self.compare("whole", "bzip2.klb", [OURS, "pyklb"])
            ours, theirs = results[OURS]["time"], results["pyklb"]["time"]
            print_row(work, f"{ms(ours)} ms", f"pyklb: {ms(theirs)} ms", ratio(theirs, ours))
        else:
            ours = self.measure_ours("whole", "bzip2.klb")["time"]
            print_row(work, f"{ms(ours)} ms", "pyklb is not installed", "")

        small = self.measure_ours("tile", "1e3.zarr")
        large = self.measure_ours("tile", "1e9.zarr")
        print_row(
            "Open and show a tile, 10⁹ chunks",
            f"{ms(large['time'])} ms, {mb(large['peak'])} MB in all",
            f"10³ chunks: {ms(small['time'])} ms, {mb(small['peak'])} MB in all",
            ratio(large["time"], small["time"]),
        )

    def export(self):
        """Compare an export with dask's, and see how its memory use grows with the volume."""
        print_header("Export", "Time, ms", "MB above idle", "Faster")
        results = self.compare("export", "lz4.zarr/0", [OURS, "dask"])
        ours, theirs = results[OURS], results["dask"]
        faster = ratio(theirs["time"], ours["time"])
        print_row("dask, one level", ms(theirs["time"]), mb(theirs["above_idle"]), "")
        print_row("Ours, with pyramid", ms(ours["time"]), mb(ours["above_idle"]), faster)
        large = self.run_once("export", "ten-times.zarr", OURS)
        print_row("Ours, ten times the volume", ms(large["time"]), mb(large["above_idle"]), "")

    def writing(self):
        """Compare writes to HDF5 and to Zarr shards with those of h5py and tensorstore."""

        def print_times(work, peer, results):
            ours, theirs = results[OURS]["time"], results[peer]["time"]
            print_row(work, f"{ms(ours)} ms", f"{peer}: {ms(theirs)} ms", ratio(ours, theirs))

        print_header("Work", "Ours", "Beside", "Ratio")
        results = self.compare("many_rois", "lz4.zarr/0", [OURS, "h5py"], repeats=1)
        written, size = results[OURS]["written"], results[OURS]["size"]
        print_row(
            "1,000 ROIs of 64 kB into one HDF5 file: bytes written",
            f"{mb(written)} MB",
            f"their size: {mb(size)} MB",
            ratio(written, size),
        )
        print_times("The same: time", "h5py", results)

        results = self.compare("hdf5_blocks", "lz4.zarr/0", [OURS, "h5py"])
        print_times("268 MB into gzip HDF5, from two workers", "h5py", results)

        results = self.compare("shards", "lz4.zarr/0", [OURS, "tensorstore"])
        print_times("268 MB into zstd shards", "tensorstore", results)

    def plot(self, path):
        """Draw the times from `browse`, for each file that a peer was measured on."""
        from matplotlib.figure import Figure

        names = [name for name, results in self.browsed.items() if len(results) > 1]
        figure = Figure((9, 3.4), layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True)
        self.plot_panel(left, names, "first", "Drop to first plane")
        self.plot_panel(right, names, "step", "One z step")
        left.invert_yaxis()
        figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        figure.savefig(path, dpi=110)

    def plot_panel(self, axes, names, key, title):
        ours, fastest_peer = [], []
        for name in names:
            times = {tool: 1000 * figures[key] for tool, figures in self.browsed[name].items()}
            ours.append(times.pop(OURS))
            fastest_peer.append(min(times.values()))
        axes.hlines(names, ours, fastest_peer, color="0.8", zorder=0)
        axes.scatter(ours, names, color="#0072b2", label=OURS)
        axes.scatter(fastest_peer, names, color="#d55e00", marker="s", label="fastest peer")
        axes.set(title=title, xscale="log", xlabel="milliseconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=Path("build/bench"), help="the folder for 8 GB of test data"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the number of runs for each tool")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="tables to print")
    parser.add_argument("--plot", type=Path, help="an image file for the plot of the first table")
    arguments = parser.parse_args()

    folder = arguments.data.resolve()
    data.build(folder)
    benchmark = Benchmark(folder, arguments.repeats)
    for part in arguments.only:
        getattr(benchmark, part)()
    if arguments.plot:
        benchmark.plot(arguments.plot)


if __name__ == "__main__":
    main()
