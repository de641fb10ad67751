// Package models has three complete models, built only from the public layers
// of package nn: a diffusion [UNet], [GPT2] and a convolutional [Autoencoder].
//
// Each has a constructor that takes a configuration, whose zero fields mean the
// defaults, and a loader that reads kiln's checkpoints and the files of unet.cu,
// llm.c or Hugging Face. [nn.Save] writes any of them. [FashionUNet] is already trained.
//
// [DiT] is a diffusion transformer. [LoadDiffusion] reads a [Pipeline] of diffusers,
// which is made of a [UNet2D] and, in Stable Diffusion, a [VAE] and a [CLIPText].
package models
