"""A live process tree becomes stacks, a wait chain, a signature and a diagnosis."""
