/* The model and one input, in read-only memory. The runtime reads the weights in place. */
  .section .rodata.model
  .global model, model_end, features
  .balign 16
model:
  .incbin "model.pte"
model_end:
  .balign 4
features:
  .incbin "features.bin"
