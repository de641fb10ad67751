// Package bridge lets packages collective and nn reach parts of ops that are not for users.
package bridge

// Ops is set by package ops, whose bridge.go describes its methods. Their types cannot be named
// here, since ops imports this package, so each user asserts an interface with those that it needs.
var Ops any
