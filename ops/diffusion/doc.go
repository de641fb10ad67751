// Package diffusion trains and samples denoising diffusion models.
//
// A [Schedule] says how much noise each timestep has, and what the model
// predicts: the noise, unless [Schedule.Predicting] says otherwise. At timestep
// t an image is
//
//	x = √ᾱₜ·x0 + √(1-ᾱₜ)·noise
//
// [Schedule.Loss] is the training loss. [DDPM], [DDIM], [Euler], [Heun] and
// [DPMSolver] turn standard normal noise into images with any [Model], and
// [NewSampler] runs them a step at a time. [Guided] binds the labels of a
// class-conditioned model.
package diffusion
