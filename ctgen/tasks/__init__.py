"""The paper's three tasks: what is particular to each, and where its trained models are."""
