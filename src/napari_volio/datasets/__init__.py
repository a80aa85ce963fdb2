"""Opening, finding and creating datasets: where formats meet conventions."""
