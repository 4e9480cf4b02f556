"""Op handles, and the ways to call them: eagerly, or in a graph that a Session runs."""
