# pragma version 0.4.3
# Just enough of USDC for EIP-3009 payments. It has no constructor, so its code can be placed at any address.

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    amount: uint256

event AuthorizationUsed:
    authorizer: indexed(address)
    nonce: indexed(bytes32)

name: public(constant(String[8])) = "USD Coin"
version: public(constant(String[1])) = "2"
balanceOf: public(HashMap[address, uint256])
authorizationState: public(HashMap[address, HashMap[bytes32, bool]])

DOMAIN: constant(bytes32) = keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
TRANSFER: constant(bytes32) = keccak256("TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)")


@external
def mint(owner: address, amount: uint256):
    self.balanceOf[owner] += amount


@external
def transferWithAuthorization(
    payer: address, payee: address, amount: uint256, validAfter: uint256, validBefore: uint256, nonce: bytes32,
    v: uint8, r: bytes32, s: bytes32
):
    assert block.timestamp > validAfter, "authorization is not yet valid"
    assert block.timestamp < validBefore, "authorization is expired"
    assert not self.authorizationState[payer][nonce], "authorization is used"
    separator: bytes32 = keccak256(abi_encode(DOMAIN, keccak256(name), keccak256(version), chain.id, self))
    message: bytes32 = keccak256(abi_encode(TRANSFER, payer, payee, amount, validAfter, validBefore, nonce))
    assert ecrecover(keccak256(concat(b"\x19\x01", separator, message)), v, r, s) == payer, "invalid signature"
    assert self.balanceOf[payer] >= amount, "transfer amount exceeds balance"
    self.authorizationState[payer][nonce] = True
    log AuthorizationUsed(authorizer=payer, nonce=nonce)
    self.balanceOf[payer] -= amount
    self.balanceOf[payee] += amount
    log Transfer(sender=payer, receiver=payee, amount=amount)
