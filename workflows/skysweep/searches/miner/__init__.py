"""The Miner: the nearest neighbours of simulated or given events, ranked by fits."""
