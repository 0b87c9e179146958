module {
  func.func @main(%x: tensor<1x4x4x1xi8>) -> tensor<1x2x2x1xi8> {
    %y = "tosa.max_pool2d"(%x) {
      kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>
    } : (tensor<1x4x4x1xi8>) -> tensor<1x2x2x1xi8>
    return %y : tensor<1x2x2x1xi8>
  }
}
