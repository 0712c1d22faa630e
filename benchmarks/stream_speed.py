"""CPU time of a complete stream search against one training epoch of one masked autoregressive flow."""

import time

import numpy as np
import torch
import zuko

import skysweep
from measuring import SKYSWEEP, make_temp_directory, measure_fastest, print_ratio


def time_epoch(stars, hidden, batch):
    """Via Machinae's flow: five quantities, conditional on one component of the proper motion."""
    flow = zuko.flows.MAF(features=5, context=1, transforms=15, hidden_features=hidden)
    optimizer = torch.optim.Adam(flow.parameters(), lr=1e-4)
    started = time.process_time()
    for rows in stars.split(batch):
        optimizer.zero_grad()
        (-flow(rows[:, 5:]).log_prob(rows[:, :5]).mean()).backward()
        optimizer.step()
    return time.process_time() - started


def main():
    torch.set_num_threads(1)
    with make_temp_directory() as directory:
        survey = skysweep.simulate_stars(f"{directory}/stars", density=1400, seed=11)
        print(f"{survey.table().rows:,} stars")
        command = [*SKYSWEEP, "streams", survey.path, "--to", f"{directory}/result", "--overwrite", "--workers"]
        costs = {f"command, {count} worker(s)": measure_fastest(3, *command, count).cpu_seconds for count in (1, 2)}
        for _ in range(2):
            started = time.process_time()
            skysweep.find_streams(survey.path, f"{directory}/result", workers=1, overwrite=True)
            costs["Python API, 1 worker"] = time.process_time() - started
        table = skysweep.query(survey, columns=["ra", "dec", "pmra", "mag", "color", "pmdec"]).sample(frac=1)
    stars = torch.tensor(((table - table.mean()) / table.std()).to_numpy(np.float32))
    for name, seconds in costs.items():
        print(f"skysweep, {name}: {seconds:.1f} CPU s")
    for hidden in ((128, 128), (128,)):
        batch = min((256, 1024, 2048, 4096, 8192), key=lambda size: time_epoch(stars[:49_152], hidden, size))
        seconds = time_epoch(stars, hidden, batch)
        peer = f"one epoch of a flow, {len(hidden)}-layer blocks"
        print_ratio("a stream search of a million stars", costs["command, 1 worker(s)"], peer, seconds)


if __name__ == "__main__":
    main()
