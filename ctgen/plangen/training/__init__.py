"""Training PlanGen: the planner, then the generator by likelihood and by REINFORCE. Read `recipes.py`."""
