"""The ground under each cell: found in photons or waveforms, classified, or given."""
