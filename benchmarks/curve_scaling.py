"""Time and memory of each light-curve command on stores of 300, 30,000 and 300,000 objects."""

from pathlib import Path

from measuring import SKYSWEEP, make_temp_directory, measure_command

with make_temp_directory() as directory:
    sky, curves, features, result = (Path(directory, name) for name in ("sky", "curves", "features", "result"))
    points = Path(directory, "points.parquet")
    # The first round compiles the kernels.
    for objects in (300, 300, 30_000, 300_000):
        measure_command(*SKYSWEEP, "simulate", "lightcurves", "--objects", objects, "--to", sky, "--overwrite")
        measure_command(*SKYSWEEP, "query", sky, "--table", "points", "--output", points, "--overwrite")
        for arguments in (
            ("ingest", points, "--to", curves),
            ("features", sky, "--to", features),
            ("anomalies", features, "--to", result),
            ("anomalies", features, "--detector", "ensemble", "--to", result),
            ("mine", sky, "--to", result),
            ("flares", sky, "--to", result),
        ):
            cost = measure_command(*SKYSWEEP, *arguments, "--overwrite")
            name = " ".join(argument for argument in arguments if isinstance(argument, str) and argument != "--to")
            print(f"{objects:>7} {name}: {cost.seconds:.1f} s, {cost.largest_process_gb:.2f} GB", flush=True)
