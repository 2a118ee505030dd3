"""What the planner makes of a `mix`: its first step, the shares of its epochs, and steps for use in its parts."""
