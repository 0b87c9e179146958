"""Internal: the control state, health and metrics. It starts the engine and the front end, and stops them."""
