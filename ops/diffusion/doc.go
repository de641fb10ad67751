// Package diffusion trains and samples diffusion and flow-matching models.
//
// A [Schedule] says how much noise each timestep has, and what the model
// predicts. At timestep t the model sees
//
//	x = αₜ·x0 + σₜ·noise
//
// where x0 is a clean example. [Linear], [Cosine] and their kin are DDPM's
// schedules, [RectifiedFlow] is flow matching, and [EDM] is that of Karras et al.
//
// [Schedule.Loss] is the training loss. [DDPM], [DDIM], [Euler], [Heun] and
// [DPMSolver] turn standard normal noise into images with any [Model] on any
// schedule, and [NewSampler] runs them a step at a time. [From], [Inpaint] and
// [Invert] edit images. [Guided] binds the labels of a class-conditioned model,
// and [Steer] guides by a gradient. A [Scheduler] samples as diffusers does.
package diffusion
