"""Dense and sparse update rules, learning rate schedules, clipping and constraints."""
