"""`boxwright.minify`: finds a part of a graph that fails, the stage that is at fault, and the least that shows it."""
