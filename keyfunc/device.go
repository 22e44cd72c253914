package keyfunc

// Device is the client's browser or app, as identified by a guard of package
// device. A limit on it follows a device across addresses, and does not affect
// other devices at the same address.
//
// Unidentified requests share one value per address, so omitting the device does
// not bypass a limit. An address can still obtain a bounded number of new device
// IDs, so also set a higher limit on [IP].
var Device = Provided("device", Traits{})
