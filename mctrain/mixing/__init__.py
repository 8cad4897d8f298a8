"""The planner: which cuts each batch of each epoch holds, as a pure function on arrays."""
