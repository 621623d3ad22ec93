!matrix = tensor<4x4xf32>
#place = loc("model.py":7:2 to :9)
module @forms attributes {mhlo.num_partitions = 2 : i32} {
  sdy.mesh @mesh = <["x"=2], device_ids=[1, 0]>
  func.func public @main(%x: !matrix {jax.buffer_donor = true, sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {?}]>} loc("x"), %n: tensor<i32>)
      -> (!matrix {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}, tensor<4xi32>, tensor<4x3xcomplex<f32>>, tensor<3xi4>, tensor<9xi1>) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %row = stablehlo.constant dense<"0x0000803F000000400000404000008040"> : tensor<4xf32>
    %nibbles = stablehlo.constant dense<[-8, 0, 7]> : tensor<3xi4>
    %flags = stablehlo.constant dense<[true, false, false, true, true, false, false, false, true]> : tensor<9xi1>
    %i = stablehlo.constant dense<(0.0, 1.0)> : tensor<4x3xcomplex<f32>>
    %rows = stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<4xf32>) -> !matrix
    %0 = stablehlo.dot_general %x, %rows, contracting_dims = [1] x [0], precision = [HIGHEST, DEFAULT] : (!matrix, !matrix) -> !matrix loc(#product)
    %1 = stablehlo.slice %0 [0:4, 0:4:2] : (!matrix) -> tensor<4x2xf32>
    %2 = stablehlo.pad %1, %zero, low = [0, 1], high = [0, 0], interior = [0, 1] : (tensor<4x2xf32>, tensor<f32>) -> !matrix
    %3 = stablehlo.reduce_precision %2, format = e5m10 : !matrix
    %4 = stablehlo.reverse %3, dims = [0] : !matrix
    %5 = stablehlo.compare GT, %4, %x, TOTALORDER : (!matrix, !matrix) -> tensor<4x4xi1>
    %6 = stablehlo.select %5, %4, %x : tensor<4x4xi1>, !matrix
    %7 = stablehlo.reshape %6 : (!matrix) -> tensor<1x4x4xf32>
    %8 = stablehlo.convolution(%7, %7) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[0, 0]], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x4x4xf32>, tensor<1x4x4xf32>) -> tensor<1x4x4xf32>
    %9 = stablehlo.reshape %8 : (tensor<1x4x4xf32>) -> !matrix
    %10:2 = stablehlo.while(%k = %n, %y = %9) : tensor<i32>, !matrix
    cond {
      %limit = stablehlo.constant dense<9> : tensor<i32>
      %more = stablehlo.compare LT, %k, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %k, %one : tensor<i32>
      %chosen = "stablehlo.case"(%k) ({
        stablehlo.return %x : !matrix
      }, {
        %mixed = stablehlo.composite "my.mix" %y, %rows {composite_attributes = {by = 0.5 : f32}, decomposition = @"mix\22ed"} : (!matrix, !matrix) -> !matrix
        stablehlo.return %mixed : !matrix
      }) : (tensor<i32>) -> !matrix
      stablehlo.return %next, %chosen : tensor<i32>, !matrix
    }
    %11 = sdy.manual_computation(%10#1) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>] manual_axes={"x"} (%part: tensor<2x4xf32>) {
      %sum = "stablehlo.all_reduce"(%part) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids}> ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32>
      }) : (tensor<2x4xf32>) -> tensor<2x4xf32>
      sdy.return %sum : tensor<2x4xf32>
    } : (!matrix) -> !matrix
    %12 = sdy.sharding_constraint %11 <@mesh, [{?}, {"x"}]> : !matrix
    %13 = stablehlo.iota dim = 1 : tensor<4x4xi32>
    %14:2 = stablehlo.reduce(%12 init: %least), (%13 init: %n) across dimensions = [1] : (!matrix, tensor<4x4xi32>, tensor<f32>, tensor<i32>) -> (tensor<4xf32>, tensor<4xi32>)
    reducer(%a: tensor<f32>, %b: tensor<f32>) (%p: tensor<i32>, %q: tensor<i32>) {
      %keeps = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %c = stablehlo.maximum %a, %b : tensor<f32>
      %r = stablehlo.select %keeps, %p, %q : tensor<i1>, tensor<i32>
      stablehlo.return %c, %r : tensor<f32>, tensor<i32>
    }
    %15 = stablehlo.reduce(%12 init: %zero) applies stablehlo.add across dimensions = [0, 1] : (!matrix, tensor<f32>) -> tensor<f32>
    %16 = stablehlo.tuple %15, %12 : tuple<tensor<f32>, !matrix>
    %17 = stablehlo.get_tuple_element %16[1] : (tuple<tensor<f32>, !matrix>) -> !matrix
    %18:2 = stablehlo.optimization_barrier %17, %15 : !matrix, tensor<f32>
    %19 = stablehlo.clamp %least, %18#0, %18#1 : (tensor<f32>, !matrix, tensor<f32>) -> !matrix
    %20 = stablehlo.fft %19, type = RFFT, length = [4] : (!matrix) -> tensor<4x3xcomplex<f32>>
    %21 = stablehlo.multiply %20, %i : tensor<4x3xcomplex<f32>>
    %top, %where = chlo.top_k(%19, k = 4) : !matrix -> (!matrix, tensor<4x4xi32>)
    return %top, %14#1, %21, %nibbles, %flags : !matrix, tensor<4xi32>, tensor<4x3xcomplex<f32>>, tensor<3xi4>, tensor<9xi1>
  }
  func.func private @"mix\22ed"(%a: !matrix, %b: !matrix) -> !matrix {
    %0 = stablehlo.subtract %a, %b : !matrix
    return %0 : !matrix
  }
}
#product = loc("jit(f)/dot_general"(callsite("dot"("/lib/jax/_src/lax.py":9:1) at "f"(#place))))
