"""Internal: the control state, health and metrics. It starts engines and front ends, and replaces them."""
