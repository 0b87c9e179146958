"""The timings behind the cost model of products, and the commands that take and fit them."""
