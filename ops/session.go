package ops

// DefaultModes returns the modes that a program starts with, which depend on the device.
func DefaultModes() Modes {
	if needDevice("DefaultModes"); onCPU() {
		return Modes{}
	}
	return Modes{Precision: TF32}
}

// HasOnGrad reports whether [Tensor.OnGrad] has given t a hook.
func (t *Tensor) HasOnGrad() bool {
	v := t.present("HasOnGrad").variable
	if v == nil {
		return false
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.hooks) > 0
}
