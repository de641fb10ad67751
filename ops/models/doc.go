// Package models has complete models, built only from the public layers of package nn:
// the language models [GPT2] and [Llama], the image classifiers [ResNet] and [ViT], a
// diffusion [UNet] and a convolutional [Autoencoder].
//
// Each has a constructor that takes a configuration, whose zero fields mean the defaults,
// and a loader that takes a file, a folder or "hf://org/name". [nn.Save] writes any of them.
// [FashionUNet] is already trained. A [Generator] continues texts with any language model.
//
// [DiT] is a diffusion transformer. [LoadDiffusion] reads a [Pipeline] of diffusers,
// which is made of a [UNet2D] and, in Stable Diffusion, a [VAE] and a [CLIPText].
package models
