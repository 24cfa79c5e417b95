"""Jobs, their evaluator and scheduler, and the executors that run them."""
