"""Plans: several searches over one survey, run here or left to a cluster."""
