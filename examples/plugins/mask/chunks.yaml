_target_: chunks.chunk_mask
size: 2
