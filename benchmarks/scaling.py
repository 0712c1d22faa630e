"""Wall time and peak memory of ingest and stream search, in the halo, on ten times that area, and in the disc."""

import skysweep
from measuring import SKYSWEEP, make_temp_directory, measure_command

SKIES = {
    "halo": {"radius": 20},
    "ten times the area": {"radius": 66.5},
    "disc": {"ra": 300, "dec": 30, "radius": 12, "density": 100_000},
}


def main():
    for name, sky in SKIES.items():
        with make_temp_directory() as directory:
            survey = skysweep.simulate_stars(f"{directory}/simulated", streams=0, **sky)
            skysweep.export(survey, table_path := f"{directory}/stars.parquet")
            steps = {
                "ingest": measure_command(*SKYSWEEP, "ingest", table_path, "--to", f"{directory}/stars"),
                "streams": measure_command(*SKYSWEEP, "streams", f"{directory}/stars", "--to", f"{directory}/result"),
            }
            costs = "; ".join(
                f"{step} {cost.seconds:.0f} s, {cost.largest_process_gb:.2f} GB" for step, cost in steps.items()
            )
            scores = skysweep.query(f"{directory}/result")["score"].round().tolist()
            print(f"{name}: {survey.table().rows:,} stars; {costs}; scores of false streams: {scores}", flush=True)


if __name__ == "__main__":
    main()
