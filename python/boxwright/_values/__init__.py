"""Trees of arguments and results, and arrays that cross as DLPack. Nothing here imports PyTorch."""
