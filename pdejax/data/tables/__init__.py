"""Tables: their cells, the part that each column plays, and their encoding as features."""
