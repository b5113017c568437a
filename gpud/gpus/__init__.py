"""Reading the cards: the NVML and simulated back ends, and what makes a card sick."""
